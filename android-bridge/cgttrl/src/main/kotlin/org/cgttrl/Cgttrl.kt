package org.cgttrl

import java.io.Closeable
import java.io.File

/**
 * A bundle's model, with one user's questions and what it has learnt from them.
 *
 * Any thread may call it. Every call blocks, so keep them off the main thread. Listeners run on the calling thread.
 * Failures are [CgttrlException]s.
 */
class Cgttrl private constructor(private val core: Core) : Closeable {
    /**
     * Answers greedily, or by a vote of several samples. The question is not stored.
     *
     * [onText] gets the response as it is written; after a vote, it gets the winner in one piece.
     */
    @JvmOverloads
    fun ask(
        question: String,
        votes: Int = 1,
        cancellation: Cancellation? = null,
        onText: TextListener? = null,
    ): Answer = Answer(Call("ask", listOf(question, "$votes"), cancellation, onText = onText).run(core))

    /** Stores questions for [adapt] to learn from: all of them, or none. A repeat counts once. */
    fun queue(questions: List<String>): Status = Status(Call("queue", questions).run(core))

    /**
     * Learns from the queued questions for [millis], or until some work has been saved if that takes longer.
     *
     * It returns early when it is cancelled, when another call needs the model, or when nothing is left to do.
     * The next call goes on from there, in this process or a later one.
     */
    @JvmOverloads
    fun adapt(millis: Long, cancellation: Cancellation? = null, onProgress: ProgressListener? = null): Status =
        Status(Call("adapt", listOf("$millis"), cancellation, onProgress = onProgress).run(core))

    /** It does not wait for the model. */
    fun status(): Status = Status(Call("status").run(core))

    /** Goes back to the base model, and drops the round under way. The questions that wait stay. */
    fun reset(): Status = Status(Call("reset").run(core))

    /** Deletes every question and all that was learnt from them, which leaves the bundle's own adapter. */
    fun erase(): Status = Status(Call("erase").run(core))

    /** Cancels the calls under way, and frees the model. */
    override fun close() {
        Call("close").run(core)
    }

    companion object {
        /** Checks every file of [bundle]. The user's data goes in [home]. An app calls `CgttrlAndroid.open`. */
        @JvmStatic
        fun open(core: Core, bundle: File, home: File): Cgttrl {
            Call("open", listOf(bundle.path, home.path)).run(core)
            return Cgttrl(core)
        }
    }
}
