package org.cgttrl.sample

import android.app.Activity
import android.os.Bundle
import android.widget.Button
import android.widget.EditText
import android.widget.LinearLayout
import android.widget.ScrollView
import android.widget.TextView
import java.io.File
import java.util.concurrent.atomic.AtomicInteger
import kotlin.concurrent.thread
import org.cgttrl.Cancellation
import org.cgttrl.Cgttrl
import org.cgttrl.CgttrlException
import org.cgttrl.Status
import org.cgttrl.android.AdaptWorker
import org.cgttrl.android.CgttrlAndroid

/** Every press of a button cancels what the last one started. */
class MainActivity : Activity() {
    private val bundle by lazy { File(getExternalFilesDir(null), "bundle") }
    private val question by lazy { EditText(this).apply { hint = "A question" } }
    private val output by lazy { TextView(this).apply { setTextIsSelectable(true) } }
    private val presses = AtomicInteger()

    override fun onCreate(state: Bundle?) {
        super.onCreate(state)
        val column = LinearLayout(this).apply { orientation = LinearLayout.VERTICAL }
        listOf(
            question,
            button("Ask") { model.ask(text, 1, this) { piece -> show { append(piece) } } },
            button("Learn from it while charging") {
                report(model.queue(listOf(text)))
                AdaptWorker.schedule(applicationContext, bundle)
            },
            button("Learn now, for a minute") {
                report(model.adapt(60_000, this) { stage, share -> show { text = "$stage ${(100 * share).toInt()}%" } })
            },
            button("Stop") { report(model.status()) },
            button("Back to the base model") { report(model.reset()) },
            button("Erase my questions") { report(model.erase()) },
            output,
        ).forEach { column.addView(it) }
        setContentView(ScrollView(this).apply { fitsSystemWindows = true }.also { it.addView(column) })
    }

    override fun onDestroy() {
        presses.incrementAndGet()
        super.onDestroy()
    }

    private fun button(label: String, work: Press.() -> Unit) = Button(this).apply {
        text = label
        setOnClickListener {
            val press = Press(question.text.toString())
            output.text = ""
            thread {
                try {
                    press.work()
                } catch (error: CgttrlException) {
                    press.show { text = error.message }
                }
            }
        }
    }

    private inner class Press(val text: String) : Cancellation {
        private val number = presses.incrementAndGet()
        val model: Cgttrl get() = CgttrlAndroid.open(applicationContext, bundle)

        override fun isCancelled() = presses.get() != number

        fun show(change: TextView.() -> Unit) = runOnUiThread { if (!isCancelled()) output.change() }

        fun report(status: Status) = show {
            text = "${status.waiting + status.learning} questions to learn from. ${status.summary}"
        }
    }
}
