"""Whether a task gives a target away, judged by their text alone."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from cgttrl.curriculum.corpus.opening import Corpus, OnProgress
from cgttrl.curriculum.corpus.text import plain, tokens
from cgttrl.curriculum.task import Task
from cgttrl.retrieval.near_copy import NearCopies
from cgttrl.storage import cache_folder, digest, write_private

FORMAT_VERSION = 1  # raise it when a verdict would change
LONG_RUN, SHORT_RUN, SIMILARITY = 32, 12, 0.75
SEVERAL = 3  # what this many targets have in common is a template or an instruction, and gives none of them away


@dataclass(frozen=True)
class Overlap:
    target: int
    how: str
    is_copy: bool  # the same question, rather than one with a passage in common


class Targets:
    def __init__(self, texts: Sequence[str]) -> None:
        self._plain = [plain(text) for text in texts]
        self._by_text = {text: target for target, text in enumerate(self._plain)}
        self._near_copies = NearCopies(texts)
        self._runs: dict[int, set[int]] = defaultdict(set)
        for text, target in self._by_text.items():
            for length in (SHORT_RUN, LONG_RUN):
                for run in _runs(tokens(text), length):
                    self._runs[run].add(target)

    def overlaps(self, task: Task) -> Iterator[Overlap]:
        """The surest first. It is lazy, as most callers need only one."""
        texts = {text: plain(text) for text in (task.description, task.problem)}
        for text, spelling in texts.items():
            if spelling in self._by_text:
                yield Overlap(self._by_text[spelling], "the same text", True)
            yield from (Overlap(target, "nearly the same text", True) for target in self._near_copies.of(text))
        for spelling in texts.values():
            yield from self._shared_runs(spelling)

    def _shared_runs(self, text: str) -> Iterator[Overlap]:
        words = tokens(text)
        short = list(filter(None, map(self._runs.get, _runs(words, SHORT_RUN))))
        if not short:
            return
        long = list(filter(None, map(self._runs.get, _runs(words, LONG_RUN))))
        if all(len(targets) < SEVERAL for targets in long):
            yield from (Overlap(t, f"the same {LONG_RUN} tokens in a row", False) for t in sorted(set().union(*long)))
        for target in sorted(set().union(*(targets for targets in short if len(targets) < SEVERAL))):
            if _is_similar(text, self._plain[target]):
                yield Overlap(target, f"similar text, and the same {SHORT_RUN} tokens in a row", False)


def contaminated(corpus: Corpus, texts: Sequence[str], on_progress: OnProgress) -> np.ndarray:
    """A mask of the tasks that overlap any of the texts. It is cached, as a resumed run asks again."""
    path = cache_folder() / "overlaps" / f"{digest([corpus.fingerprint, texts])}.v{FORMAT_VERSION}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path, allow_pickle=False)
    targets, mask = Targets(texts), np.zeros(len(corpus), bool)
    for position, task in enumerate(corpus.without_tests()):
        mask[position] = any(targets.overlaps(task))
        if position % 64 == 0:
            on_progress("Looking for the targets in the corpus", position / len(mask))
    np.save(content := io.BytesIO(), mask)
    with suppress(OSError):
        write_private(path, content.getvalue())
    return mask


def _runs(words: Sequence[str], length: int) -> Iterator[int]:
    return map(hash, zip(*(words[start:] for start in range(length)), strict=False))


def _is_similar(first: str, second: str) -> bool:
    matcher = SequenceMatcher(None, first, second)
    return all(ratio() >= SIMILARITY for ratio in (matcher.real_quick_ratio, matcher.quick_ratio, matcher.ratio))
