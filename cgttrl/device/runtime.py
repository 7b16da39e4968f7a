"""The ONNX runtime for a program that has little memory, and may be stopped at any moment."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from cgttrl.adapter import Adapter
from cgttrl.runtime import Completion, Heartbeat, OnTokens, Prompt, Sampling, ignore
from cgttrl.storage import Journal, digest
from cgttrl_onnx import EXPORT_FOLDER, store
from cgttrl_onnx.runtime import OnnxRuntime

_SAMPLES_AT_ONCE = 16


def pieces(prompts: Sequence[Prompt], sampling: Sampling) -> list[Sequence[Prompt]]:
    size = max(1, _SAMPLES_AT_ONCE // sampling.group_size)
    return [prompts[start : start + size] for start in range(0, len(prompts), size)]


class SampleLog:
    """The samples drawn since the last step. A resumed run asks for the very same ones, so it can read them back."""

    def __init__(self, path: Path) -> None:
        self._journal = Journal(path)
        self._journal.mend()
        self._groups = {row["key"]: row["groups"] for row in self._journal.read()}
        self.has_advanced = False  # whether any work has been saved since it was opened

    def recall(self, key: str, draw: Callable[[], list[list[Completion]]]) -> list[list[Completion]]:
        if key not in self._groups:
            self._groups[key] = [list(map(asdict, group)) for group in draw()]
            self._journal.append({"key": key, "groups": self._groups[key]})
            self.has_advanced = True
        return [[Completion(**completion) for completion in group] for group in self._groups[key]]

    def end_step(self) -> None:
        self._journal.reset([])
        self._groups, self.has_advanced = {}, True


class DeviceRuntime(OnnxRuntime):
    def __init__(self, bundle: Path) -> None:
        self._log: SampleLog | None = None
        super().__init__(store.read(bundle / EXPORT_FOLDER))
        self.decoder.working_bytes //= 2

    @contextmanager
    def watched(self, heartbeat: Heartbeat, log: SampleLog | None = None) -> Iterator[None]:
        self.decoder.heartbeat, self._log = heartbeat, log
        try:
            yield
        finally:
            self.decoder.heartbeat, self._log = ignore, None

    def set_adapter(self, adapter: Adapter | None) -> None:
        self.decoder.heartbeat()  # so a cancelled run does not go on to write its answers and its report
        super().set_adapter(adapter)

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens = ignore
    ) -> list[list[Completion]]:
        """With a log, a few at a time, so that a step or a check can take many slices."""
        if not (self._log and self.adapter) or sampling.max_tokens == 1:  # a warm-up is no progress
            return super().sample(prompts, sampling, on_tokens)
        groups: list[list[Completion]] = []

        def on_more_tokens(newest: Sequence[int], ended: int) -> None:
            on_tokens(newest, len(groups) * sampling.group_size + ended)

        how = [self.adapter.fingerprint(), sampling.group_size, sampling.max_tokens, sampling.temperature]
        for piece in pieces(prompts, sampling):
            key = digest([how, [(prompt.tokens, prompt.seed) for prompt in piece]])
            groups += self._log.recall(key, partial(super().sample, piece, sampling, on_more_tokens))
        return groups
