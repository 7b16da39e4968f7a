"""A desktop assistant that answers your questions, and adapts to them while you are away."""

import argparse
import json
import shutil
import tkinter as tk
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Thread
from tkinter import scrolledtext, ttk
from typing import Any, Literal

import cgttrl

Kind = Literal["question", "response", "error", "status", "verdict"]
Tell = Callable[[Kind, str], None]


class Assistant:
    """All but the window. One thread does the model's work and calls `tell`; the public methods only signal it."""

    def __init__(
        self, model: str, folder: Path, tell: Tell, *, idle_seconds: float = 30, batch: int = 8, **settings: Any
    ) -> None:
        """It adapts, with these `settings`, once `batch` new questions have come and the user has been idle."""
        self._base, self._folder, self._tell = model, folder, tell
        self._idle_seconds, self._batch, self._settings = idle_seconds, batch, settings
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._file = folder / "memory.json"
        # The first `learned` questions have had their run; those from there to `studying` are in an unfinished one.
        self._memory: dict[str, Any] = {"questions": [], "learned": 0, "studying": 0, "verdict": ""}
        if self._file.exists():
            self._memory = json.loads(self._file.read_bytes())
        self._inbox: SimpleQueue[str] = SimpleQueue()
        self._user_is_back, self._closing = Event(), Event()
        self._worker = Thread(target=self._work, daemon=True)
        self._worker.start()

    def ask(self, question: str) -> None:
        self._inbox.put(question.strip())
        self._user_is_back.set()

    def pause(self) -> None:
        """Stop adapting until the user has been idle again."""
        self.ask("")

    def close(self) -> None:
        self._closing.set()
        self.pause()
        self._worker.join(timeout=10)  # a download cannot be cancelled, and a run survives being cut off

    def _work(self) -> None:
        healthy = self._attempt(self._start)  # after a failure, wait for the user rather than fail again and again
        while True:
            self._user_is_back.clear()
            if self._closing.is_set():
                return
            new = len(self._memory["questions"]) - self._memory["learned"]
            try:
                question = self._inbox.get(timeout=self._idle_seconds if healthy and new >= self._batch else None)
            except Empty:
                healthy = self._attempt(self._adapt)
            else:
                if question:
                    healthy = self._attempt(self._answer, question) or healthy

    def _attempt(self, task: Callable[..., None], *arguments: str) -> bool:
        try:
            with suppress(cgttrl.Cancelled):
                task(*arguments)
            return True
        except Exception as error:  # the app outlives it
            self._tell("error", f"{error}\n")
            return False
        finally:
            learned, asked = self._memory["learned"], len(self._memory["questions"])
            self._tell("status", f"Ready. Studied {learned} of {asked} questions.")

    @cached_property
    def _model(self) -> "cgttrl.Model":
        return cgttrl.load(self._run_folder("learned") or self._base)

    def _start(self) -> None:
        self._tell("status", "Loading the model…")
        self._tell("verdict", self._memory["verdict"])
        self._model.warm_up()

    def _answer(self, question: str) -> None:
        self._tell("question", f"\n{question}\n")
        self._tell("status", "Answering…")
        self._model.ask(question, on_text=lambda text: self._tell("response", text), cancel=self._closing)
        self._tell("response", "\n")
        if question not in self._memory["questions"]:
            self._remember(questions=[*self._memory["questions"], question])

    def _adapt(self) -> None:
        # A run resumes only with the same questions, so later ones wait for the next run.
        if self._memory["studying"] == self._memory["learned"]:
            self._remember(studying=len(self._memory["questions"]))
        earlier = self._run_folder("learned")
        run = self._model.adapt(
            self._memory["questions"][self._memory["learned"] : self._memory["studying"]],
            out=self._run_folder("studying"),
            start_from=earlier,
            cancel=self._user_is_back,
            on_progress=lambda progress: self._tell("status", f"Learning ({progress.stage}, {progress.share:.0%})"),
            **self._settings,
        )
        if run.status != "cancelled":
            self._remember(learned=self._memory["studying"], verdict=run.summary)
            if earlier:  # the new run holds whichever adapter the guard kept
                shutil.rmtree(earlier)
            self._tell("verdict", run.summary)

    def _run_folder(self, which: Literal["learned", "studying"]) -> Path | None:
        return self._folder / f"run-{self._memory[which]}" if self._memory[which] else None

    def _remember(self, **changes: Any) -> None:
        self._memory |= changes
        draft = self._file.with_suffix(".draft")
        draft.write_text(json.dumps(self._memory, indent=2))
        draft.replace(self._file)


class Window(tk.Tk):
    def __init__(self, start_assistant: Callable[[Tell], Assistant]) -> None:
        super().__init__()
        self.title("Assistant")
        self.transcript = scrolledtext.ScrolledText(self, wrap="word", state="disabled", font="TkTextFont", padx=8)
        self.transcript.tag_configure("question", foreground="#2f6fd0")
        self.transcript.tag_configure("error", foreground="#d03a2f")
        self.entry = ttk.Entry(self)
        self.labels = {kind: ttk.Label(self, wraplength=600) for kind in ("verdict", "status")}
        for widget in (*self.labels.values(), self.entry):
            widget.pack(side="bottom", fill="x", padx=8, pady=4)
        self.transcript.pack(fill="both", expand=True)
        self.entry.bind("<Return>", self._submit)
        self.entry.bind("<Key>", lambda _: self.assistant.pause())  # frees the model while the user types
        self.entry.focus_set()

        self._news: SimpleQueue[tuple[Kind, str]] = SimpleQueue()  # only this thread may touch a widget
        self.assistant: Assistant = start_assistant(lambda kind, text: self._news.put((kind, text)))
        self._show_news()

    def _submit(self, _: object) -> None:
        self.assistant.ask(self.entry.get())
        self.entry.delete(0, "end")

    def _show_news(self) -> None:
        for kind, text in [self._news.get() for _ in range(self._news.qsize())]:
            if kind in self.labels:
                self.labels[kind].configure(text=text)
            else:
                self.transcript.configure(state="normal")
                self.transcript.insert("end", text, kind)
                self.transcript.configure(state="disabled")
                self.transcript.see("end")
        self.after(40, self._show_news)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="for a folder with no run yet")
    parser.add_argument("--folder", type=Path, default=Path("runs/assistant"), help="for questions and the adapter")
    options = parser.parse_args()
    window = Window(lambda tell: Assistant(options.model, options.folder, tell))
    try:
        window.mainloop()
    finally:
        window.assistant.close()


if __name__ == "__main__":
    main()
