"""A pool of worked examples, and the one file that holds it."""

import hashlib
import zipfile
import zlib
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from cgttrl.data import Example
from cgttrl.errors import InputError
from cgttrl.retrieval.index import Index, best_first, fit_index
from cgttrl.retrieval.near_copy import Wording, is_near_copy
from cgttrl.retrieval.texts import Texts
from cgttrl.storage import replacing

FORMAT_VERSION = 1  # raise it when the arrays or `terms` change
_LOOK_AHEAD = 100  # multiple-choice examples that a search passes over for an open question, at most


@dataclass(frozen=True)
class Match:
    example: Example
    score: float  # the cosine, from 0 to 1


@dataclass(frozen=True, eq=False)
class Pool:
    fingerprint: str  # a hash of the examples, in order
    _texts: Texts = field(repr=False)  # question, solution, answer, question, ...
    _index: Index = field(repr=False)

    def __len__(self) -> int:
        return self._index.size

    def __getitem__(self, position: int) -> Example:
        start = 3 * range(len(self))[position]
        return Example(self._texts[start], self._texts[start + 1], self._texts[start + 2])

    def search(self, question: str, count: int, without: Container[str] = ()) -> list[Match]:
        """The `count` closest examples, closest first, without near copies of the question or repeats."""
        if count < 0:
            raise InputError(f"The number of examples is {count}; it must be 0 or more.")
        return self._best(question, self._index.cosines(question), count, without)

    def draw(self, question: str, count: int, seed: int, without: Container[str] = ()) -> list[Example]:
        """As `search`, but at random: the control that shows what retrieval is worth."""
        scores = np.random.default_rng([seed, zlib.crc32(question.encode())]).random(len(self))
        return [match.example for match in self._best(question, scores, count, without)]

    def _best(self, question: str, scores: np.ndarray, count: int, without: Container[str]) -> list[Match]:
        if count == 0:
            return []
        wording = Wording.of(question)
        matches: list[Match] = []
        last_resorts: list[Match] = []
        for match, other in islice(self._candidates(scores, wording, without), count + _LOOK_AHEAD):
            # Shown multiple choice, a small model answers an open question with a letter.
            (last_resorts if other.options and not wording.options else matches).append(match)
            if len(matches) == count:
                return matches
        return sorted(matches + last_resorts[: count - len(matches)], key=lambda match: -match.score)

    def _candidates(
        self, scores: np.ndarray, wording: Wording, without: Container[str]
    ) -> Iterator[tuple[Match, Wording]]:
        seen = set()
        for position in best_first(scores):
            example = self[position]
            spelling = " ".join(example.question.casefold().split())
            wanted = spelling not in seen and example.question not in without
            if wanted and not is_near_copy(wording, other := Wording.of(example.question)):
                yield Match(example, float(scores[position])), other
            seen.add(spelling)

    def save(self, path: Path) -> None:
        """Write one self-contained file of plain arrays, for `load_pool`."""
        index, path = self._index, Path(path)
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with replacing(path) as file:
            np.savez(
                file,
                version=FORMAT_VERSION,
                fingerprint=self.fingerprint,
                texts=self._texts.utf8,
                text_starts=self._texts.starts,
                terms=index.vocabulary.utf8,
                term_starts=index.vocabulary.starts,
                idf=index.idf,
                starts=index.starts,
                rows=index.rows,
                weights=index.weights,
            )


def pack(examples: Iterable[Example]) -> Texts:
    return Texts.pack(text for example in examples for text in (example.question, example.solution, example.answer))


def fingerprint(texts: Texts) -> str:
    digest = hashlib.sha256(texts.starts.astype("<i8").tobytes())
    digest.update(texts.utf8.data)
    return digest.hexdigest()


def build_pool(texts: Texts) -> Pool:
    """From packed examples, which take half the memory of the examples themselves."""
    return Pool(fingerprint(texts), texts, fit_index([texts[start] for start in range(0, len(texts), 3)]))


def load_pool(path: Path) -> Pool:
    """Read what `Pool.save` wrote. The archive's checksums catch damage."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if (version := int(arrays["version"])) == FORMAT_VERSION:
                texts = Texts(arrays["texts"], arrays["text_starts"])
                vocabulary = Texts(arrays["terms"], arrays["term_starts"])
                postings = (arrays[name] for name in ("idf", "starts", "rows", "weights"))
                return Pool(str(arrays["fingerprint"]), texts, Index(len(texts) // 3, vocabulary, *postings))
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing, damaged or not a saved pool ({error}). Restore it from a copy.") from None
    raise InputError(f"{path} has pool format {version}, not {FORMAT_VERSION}. Use the cgttrl version that wrote it.")
