package org.cgttrl

/** It is asked many times a second, so it must be quick. */
fun interface Cancellation {
    fun isCancelled(): Boolean
}

fun interface TextListener {
    fun onText(piece: String)
}

fun interface ProgressListener {
    /** [share] is of this stage of the round, from 0 to 1. */
    fun onProgress(stage: Stage, share: Double)
}

enum class Stage { ADAPTING, CHECKING, ANSWERING, VOTING }
