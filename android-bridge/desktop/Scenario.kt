package org.cgttrl.desktop

import java.io.File
import java.util.concurrent.CompletableFuture
import java.util.concurrent.CountDownLatch
import java.util.function.Supplier
import org.cgttrl.*

private const val HOUR = 3_600_000L
private const val ASKED = "What is 15% of 80?"

// Enough for two steps under any settings
private val QUESTIONS = List(4) { "What is 7 + ${it + 2}?" } + "A café sells 3 cakes 🍰 at 4 € each. How much is that?"

/** Two lives of an app, in two processes that share the folder [work]. */
class Scenario(private val cores: Supplier<Core>, private val bundle: File, private val work: File) {
    private val home = File(work, "home")

    /** It ends in [kill], partway through the second step. */
    fun firstLife(kill: Runnable) {
        val model = open()
        stage("ask") { askAndCompareStream(model) }
        stage("queue") { check(model.queue(QUESTIONS + QUESTIONS[0]).waiting == 5) }
        stage("adapt, in slices far shorter than a step") { adaptUntil(model, steps = 1) }
        model.adapt(HOUR) { stage, _ ->
            if (stage == Stage.ADAPTING) {
                println("ok  killing the process, in the middle of a step")
                kill.run()
            }
        }
    }

    fun secondLife() {
        val model = open()
        stage("resume, with no finished step lost") {
            check(model.status().run { steps == 1 && learning == 5 }) { model.status() }
            adaptUntil(model, steps = 2)
        }
        stage("ask again") { askAndCompareStream(model) }
        stage("cancel") { cancel(model) }
        stage("threads") { interruptASlice(model) }
        stage("typed exceptions") { misuse(model) }
        stage("reset") {
            check(model.reset().run { !isAdapted && learning == 0 && waiting == 1 })
        }
        stage("erase") {
            fun stored() = home.walk().any { it.isFile && "Mia" in it.readText() }
            check(stored() && !model.erase().hasWork() && !stored())
        }
        stage("close") {
            model.close()
            model.close()
            expect<ClosedException> { model.status() }
        }
    }

    private fun open(folder: File = bundle) = Cgttrl.open(cores.get(), folder, home)

    private fun askAndCompareStream(model: Cgttrl) {
        val streamed = StringBuilder()
        val answer = model.ask(ASKED) { streamed.append(it) }
        check("$streamed" == answer.response) { "It streamed '$streamed', and returned $answer" }
    }

    private fun adaptUntil(model: Cgttrl, steps: Int) {
        var reports = 0
        val slices = generateSequence { model.adapt(1) { _, share -> reports += if (share in 0.0..1.0) 1 else 0 } }
        check(slices.take(200).any { it.steps == steps } && reports > 0) { model.status() }
    }

    private fun cancel(model: Cgttrl) {
        var polls = 0
        expect<CancelledException> { model.ask(ASKED, cancellation = { ++polls > 3 }) }
        var working = false
        check(model.adapt(HOUR, { working }) { _, _ -> working = true }.steps == 2 && working)
    }

    /** Questions from other threads end a slice, and get the answer that they would get alone. */
    private fun interruptASlice(model: Cgttrl) {
        val alone = model.ask(ASKED)
        val working = CountDownLatch(1)
        val slice = onThread {
            model.adapt(HOUR) { _, _ ->
                working.countDown()
                Thread.sleep(200) // or a tiny model would finish the round first
            }
        }
        working.await()
        check(model.queue(listOf("Mia has 9 pens and loses 2. How many are left?")).waiting == 1)
        check(List(2) { onThread { model.ask(ASKED) } }.all { it.get() == alone })
        check(slice.get().learning == 5)
    }

    private fun misuse(model: Cgttrl) {
        expect<InputException> { model.ask("  ") }
        expect<InputException> { model.ask(ASKED, votes = 0) }
        expect<InputException> { model.queue(listOf("Fine?", "long ".repeat(100_000))) }
        expect<InputException> { model.queue(listOf("Half of an emoji: \uD83C")) }
        expect<InputException> { model.adapt(0) }
        expect<InputException> { model.adapt(HOUR) { _, _ -> model.ask(ASKED) } }
        expect<InputException> { open() }
        expect<ArithmeticException> { model.adapt(HOUR) { _, _ -> throw ArithmeticException() } }
        expect<StorageException> { Cgttrl.open(cores.get(), bundle, File(home, "state.json/inside")) }

        val partial = File(work, "partial")
        for (file in bundle.walk().filter { it.isFile && it.name != "weights.bin" }) {
            file.copyTo(partial.resolve(file.relativeTo(bundle)))
        }
        check("onnx/weights.bin is missing" in expect<BundleException> { open(partial) }.message.orEmpty())
    }
}

private fun stage(name: String, body: () -> Unit) {
    body()
    println("ok  $name")
}

private fun <T> onThread(work: () -> T) = CompletableFuture.supplyAsync(work) { Thread(it).start() }

private inline fun <reified T : Throwable> expect(body: () -> Unit): T {
    val thrown = runCatching(body).exceptionOrNull()
    return thrown as? T ?: throw AssertionError("Expected ${T::class.simpleName}, and got $thrown", thrown)
}
