"""`export`: write a run's model for another program, and hand it over only if it still does what the run does."""

import json
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from importlib.metadata import entry_points
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from filelock import FileLock

from cgttrl.effect import Effect, Scores
from cgttrl.errors import InputError
from cgttrl.export_folder import Export
from cgttrl.exporter import Exporter, Text
from cgttrl.model import Model
from cgttrl.model_files import EXPORT_MANIFEST, ONNX_FORMATS
from cgttrl.origin import find_origin
from cgttrl.run_folder import RunFolder
from cgttrl.runtime import Hardware, Prompt
from cgttrl.runtimes import is_onnx_export, load_plugin, reference_runtime

Location = str | os.PathLike[str]

_SCRATCH = ".cgttrl-export-"
_CHECKED_QUESTIONS = 4
_CHECKED_TOKENS = 64  # of each response


@dataclass(frozen=True)
class Exported:
    folder: Path
    effect: Effect
    usage: str  # a command or a line of code that runs it


def export(run: Location, format: str, out: Location, *, download_bars: bool = False) -> Exported:
    """`out` must be new or empty, and stays so unless the whole export passes its check."""
    source, folder = RunFolder(Path(run).expanduser()), Path(out).expanduser()
    source.manifest()  # or a mistyped run would be looked for on the hub
    exporter = _find_exporter(format := format.strip().lower())
    if format != "merged" and source.settings().rank == 0:
        raise InputError(f"This run trained all the weights, and a {format} export holds a LoRA. Use --format merged.")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} is not empty, so it was left alone. Choose another --out.")
    origin = find_origin(source.path)
    assert origin.adapter  # every run has one
    if is_onnx_export(origin.files) and format not in ONNX_FORMATS:
        raise InputError(f"This run adapted an ONNX export, which lacks the weights for {format}. Use --format onnx.")
    runtime, precision = reference_runtime(origin.files)
    model = Model(origin, None, runtime, Hardware(precision=precision), download_bars)
    files, prompter = model.files, model.prompter

    with _scratch_beside(folder) as scratch:
        draft = Export(scratch)
        texts, reference = _reference(model, source)
        del model  # the exporter needs the memory
        draft.write_context(files, prompter)
        exporter.write(files.folder, files.name, origin.adapter, draft.folder)
        effect = Effect.compare(reference, exporter.score(files.folder, draft.folder, texts))
        if effect.fault:
            remedy = " Try peft." if prompter.settings.rank else ""
            raise InputError(f"The {format} export failed its check, and was not kept: {effect.fault}.{remedy}")
        draft.write_manifest(format, files, prompter.settings, asdict(effect))
        folder.mkdir(mode=0o700, exist_ok=True)  # it holds the user's pool
        for path in sorted(draft.folder.iterdir(), key=lambda path: path.name == EXPORT_MANIFEST):
            shutil.move(path, folder / path.name)  # an `out` that exists may be a disk of its own
    return Exported(folder, effect, _filled_in(exporter.usage, folder.as_posix()))


def _filled_in(usage: str, out: str) -> str:
    if '"{out}"' in usage:
        return usage.replace('"{out}"', json.dumps(out, ensure_ascii=False))
    return usage.replace("{out}", shlex.quote(out))


def _find_exporter(format: str) -> Exporter:
    if format not in (formats := sorted(entry_points(group="cgttrl.exports").names)):
        raise InputError(f"There is no format named {format!r}. Choose from: {', '.join(formats)}.")
    return load_plugin("cgttrl.exports", format, f"The {format} format")()


@contextmanager
def _scratch_beside(folder: Path) -> Iterator[Path]:
    """On the same disk, so that its files move at once. What a killed export left there is cleared away."""
    parent = folder.resolve().parent
    try:
        parent.mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(prefix=_SCRATCH, dir=parent)
    except OSError as error:
        raise InputError(f"{folder} cannot be written ({error.strerror}). Choose another --out.") from None
    for draft in parent.glob(f"{_SCRATCH}*/draft"):
        with suppress(OSError):  # its export is still running, or is another user's
            with FileLock(draft.with_name("lock"), timeout=0):
                pass
            shutil.rmtree(draft.parent)
    with scratch, FileLock(Path(scratch.name, "lock")):
        (draft := Path(scratch.name, "draft")).mkdir()
        yield draft


def _reference(model: Model, run: RunFolder) -> tuple[list[Text], Scores]:
    """Responses to some of the run's questions, and their log-probabilities."""
    prompter, runtime = model.prompter, model.runtime
    questions = (run.questions() * _CHECKED_QUESTIONS)[:_CHECKED_QUESTIONS]
    prompts = [Prompt(prompter.prompt(question, []), seed) for seed, question in enumerate(questions)]
    length = min(_CHECKED_TOKENS, prompter.settings.max_tokens)
    groups = runtime.sample(prompts, replace(prompter.sampling(1), max_tokens=length, temperature=1.0))
    texts = [(prompt.tokens, completion.tokens) for prompt, [completion] in zip(prompts, groups, strict=True)]
    base, adapted = (
        np.concatenate([runtime.logprobs(prompt, [response], 1.0, adapted=adapted)[0] for prompt, response in texts])
        for adapted in (False, True)
    )
    return texts, (base, adapted)
