package org.cgttrl

sealed class CgttrlException(message: String) : RuntimeException(message)

/** The bundle is missing, damaged or of another version. The message names the file. */
class BundleException(message: String) : CgttrlException(message)

/** An argument or the stored data is at fault. The message says what to do. */
class InputException(message: String) : CgttrlException(message)

/** A file could not be read or written, as when the disk is full. What was saved before is intact. */
class StorageException(message: String) : CgttrlException(message)

class CancelledException : CgttrlException("It was cancelled before the answer was complete.")

class ClosedException : CgttrlException("This instance has been closed. Open the bundle again.")

/** Anything else. The message is Python's traceback. */
class PythonException(message: String) : CgttrlException(message)
