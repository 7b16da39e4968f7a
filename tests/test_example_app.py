"""The example desktop app, on a tiny model."""

import json
import runpy
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import pytest

import cgttrl
from cgttrl.adapter import Adapter
from core.runs import POOL, QUESTIONS, SETTINGS, rows

tk = pytest.importorskip("tkinter")

APP = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "desktop_app.py"))
PATIENCE = 300  # seconds, so that a hang fails
OPTIONS = {"idle_seconds": 0, "epochs": 2, **SETTINGS}


@pytest.fixture(autouse=True)
def small_pool(home):
    """In place of the built-in one, whose words the tiny model lacks."""
    (home / "pools").mkdir(parents=True)
    (home / "pools" / "starter.jsonl").write_text("".join(json.dumps(example) + "\n" for example in POOL))


@pytest.fixture
def talker(tiny_model):
    """The usual tiny model ends at once on a prompt without examples."""
    return tiny_model("qwen2")


class User:
    """Hears all that an assistant tells. `react` runs on the assistant's thread, at an exact moment of its work."""

    def __init__(self, model, folder, react=lambda user, kind, text: None, **options):
        self.news, self.react = SimpleQueue(), react
        self.assistant = APP["Assistant"](str(model), folder, self.hear, **OPTIONS | options)

    def hear(self, kind, text):
        self.react(self, kind, text)
        self.news.put((kind, text))

    def wait_for(self, kind, start=""):
        heard = []
        while not (heard and heard[-1][0] == kind and heard[-1][1].startswith(start)):
            heard.append(self.news.get(timeout=PATIENCE))
            assert heard[-1][0] != "error" or kind == "error", heard[-1][1]
        return heard

    def ask(self, question):
        self.assistant.ask(question)
        self.wait_for("question")
        return [text for kind, text in self.wait_for("status", "Ready") if kind == "response"]


@pytest.fixture
def start(talker, tmp_path, request):
    def start(model=None, **options):
        user = User(model or talker, tmp_path / "app", **options)
        request.addfinalizer(user.assistant.close)
        return user

    return start


def test_it_streams_answers_learns_from_them_and_builds_on_that_after_a_restart(start, talker, tmp_path):
    user = start(batch=6, guard=False, learning_rate=1e-2)
    pieces = [user.ask(question) for question in [QUESTIONS[0], *QUESTIONS]]
    assert "".join(pieces[0]) == cgttrl.load(talker).ask(QUESTIONS[0]).response + "\n"
    assert max(map(len, pieces)) > 2
    verdict = user.wait_for("verdict", "Kept the adapter")[-1]
    adapted = [user.ask(question) for question in QUESTIONS]
    user.assistant.close()
    first = Adapter.load(tmp_path / "app/run-6/adapter")
    base = cgttrl.load(talker)
    assert ["".join(a) for a in adapted] != [base.ask(q, examples=0, max_tokens=16).response + "\n" for q in QUESTIONS]

    user = start(batch=1)
    assert user.wait_for("verdict")[-1] == verdict
    assert [user.ask(question) for question in QUESTIONS] == adapted
    user.ask("la 7 ku")
    user.wait_for("status", "Ready. Studied 7 of 7")
    [run] = (tmp_path / "app").glob("run-*")
    assert [row["question"] for row in rows(run / "answers.jsonl")] == ["la 7 ku"]
    assert json.loads((run / "run.json").read_text())["starting adapter"]["fingerprint"] == first.fingerprint()


@pytest.mark.parametrize("restart", [False, True])
def test_a_question_stops_the_adapting_which_later_resumes_its_run(restart, start, tmp_path):
    metrics, saved = tmp_path / "app/run-6/metrics.jsonl", []

    def come_back_after_a_step(user, kind, text):
        if text.startswith("Learning") and not saved and rows(metrics):
            saved.extend(rows(metrics))
            user.assistant.ask("la 7 ku")
        elif text == "\nla 7 ku\n":
            saved.append(len(rows(metrics)))
        elif restart and text == "Ready. Studied 0 of 7 questions.":
            user.assistant._closing.set()  # `close` would wait for this very thread

    user = start(batch=6, react=come_back_after_a_step)
    for question in QUESTIONS:
        user.ask(question)
    assert "verdict" not in dict(user.wait_for("status", "Ready. Studied 0 of 7"))
    if restart:
        user.assistant.close()
        user = start(batch=6)
    assert dict(user.wait_for("status", "Ready. Studied 6 of 7"))["verdict"].startswith("Kept")
    first_step, steps_when_answering = saved
    assert steps_when_answering == 1 < len(rows(metrics))
    assert rows(metrics)[0] == first_step  # with its seconds, so it was not taken again


def test_a_question_that_is_refused_is_reported_and_not_remembered(start, tmp_path):
    user = start()
    user.assistant.ask("  ")
    user.assistant.ask("ba " * 2000)
    assert "too long" in user.wait_for("error")[-1][1]
    user.ask("demo")  # also the name of a set
    assert json.loads((tmp_path / "app/memory.json").read_text())["questions"] == ["demo"]


def test_adapting_that_fails_is_not_retried_until_the_next_question(start):
    user = start(batch=1, votes=1)
    for question in QUESTIONS[:2]:
        user.ask(question)
        assert "votes is 1" in user.wait_for("error")[-1][1]


def test_a_missing_model_is_reported_for_each_question(start, tmp_path):
    user = start(tmp_path / "nothing")
    user.wait_for("error")
    user.assistant.ask(QUESTIONS[0])
    assert "is not a folder" in user.wait_for("error")[-1][1]


def test_the_window_shows_typed_text_as_it_is_with_the_response_and_the_verdict(talker, tmp_path, request):
    try:
        window = APP["Window"](partial(APP["Assistant"], str(talker), tmp_path / "app", batch=2, **OPTIONS))
    except tk.TclError as error:
        pytest.skip(f"no display: {error}")
    request.addfinalizer(window.destroy)
    request.addfinalizer(window.assistant.close)
    typed = [QUESTIONS[0], 'ba [exit] $x {"<b>" \\n %W é 数 🙂']
    window.update()
    for question in typed:
        window.entry.focus_force()
        window.update()
        window.entry.insert(0, question)
        window.entry.event_generate("<Return>")
        assert window.entry.get() == ""

    def watch():
        window.quit() if window.labels["verdict"]["text"] else window.after(20, watch)

    window.after(0, watch)
    window.after(1000 * PATIENCE, window.quit)
    window.mainloop()
    model = cgttrl.load(talker)
    assert window.transcript.get("1.0", "end-1c") == "".join(f"\n{q}\n{model.ask(q).response}\n" for q in typed)
    assert window.labels["verdict"]["text"].startswith("Kept")
