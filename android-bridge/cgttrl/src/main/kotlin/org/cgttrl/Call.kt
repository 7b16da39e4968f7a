package org.cgttrl

/** One `cgttrl.device.bridge.Bridge`, in whichever Python the platform has. */
fun interface Core {
    fun handle(call: Call)
}

/** A request, and the pad on which Python writes its reply. It is public only for Python's sake. */
class Call internal constructor(
    val operation: String,
    arguments: List<String> = emptyList(),
    private val cancellation: Cancellation? = null,
    private val onText: TextListener? = null,
    private val onProgress: ProgressListener? = null,
) {
    val arguments: Array<String> = arguments.toTypedArray()
    private val fields = HashMap<String, String>()
    private var failure: Throwable? = null

    fun isCancelled(): Boolean = listen { cancellation?.isCancelled() == true } != false

    fun text(piece: String) {
        listen { onText?.onText(piece) }
    }

    fun progress(stage: String, share: Double) {
        listen { onProgress?.onProgress(Stage.valueOf(stage.uppercase()), share) }
    }

    fun put(name: String, value: String) {
        fields[name] = value
    }

    fun fail(kind: String, message: String) {
        failure = failure ?: when (kind) {
            "bundle" -> BundleException(message)
            "input" -> InputException(message)
            "storage" -> StorageException(message)
            "cancelled" -> CancelledException()
            "closed" -> ClosedException()
            else -> PythonException(message)
        }
    }

    internal fun run(core: Core): Map<String, String> {
        core.handle(this)
        failure?.let { throw it }
        return fields
    }

    /** What a listener throws does not pass through Python: it cancels the work, and is thrown again afterwards. */
    private inline fun <T> listen(listener: () -> T): T? =
        if (failure == null) runCatching(listener).onFailure { failure = it }.getOrNull() else null
}
