"""Byte-level BPE from a `tokenizer.json`, as SmolLM2, Qwen and Llama 3 use it. Any other kind is refused."""

import codecs
import heapq
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import regex

from cgttrl.errors import InputError
from cgttrl.objective import Tokens

Part = Mapping[str, Any]  # of tokenizer.json

_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

# The vocabulary spells each byte as a printable character: its own if it has one, or else one from U+0100 on.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_LETTERS = [chr(256 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte) for byte in range(256)]
_BYTES = {letter: byte for byte, letter in enumerate(_LETTERS)}


class BytePairs:
    def __init__(self, description: Part) -> None:
        _check_is_plain(description)
        model, added = description["model"], description["added_tokens"]
        self._ids: dict[str, int] = model["vocab"]
        self._added: dict[str, int] = {token["content"]: token["id"] for token in added}
        self._tokens = {index: token for ids in (self._ids, self._added) for token, index in ids.items()}
        merges = (merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"])
        self._ranks = {merge: rank for rank, merge in enumerate(merges)}
        self._takes_whole_words = bool(model.get("ignore_merges"))
        self._normalize = partial(unicodedata.normalize, "NFC") if description["normalizer"] else str
        self._splitters = list(map(regex.compile, _word_patterns(description["pre_tokenizer"])))
        self._found_first, self._found_once_normal = (
            _any_of([token["content"] for token in added if token["normalized"] == late]) for late in (False, True)
        )
        self._encode_word = lru_cache(2**14)(self._merge)
        self.markers: Sequence[str] = [token["content"] for token in added if token["special"]]

    def token_to_id(self, token: str) -> int | None:
        return self._added.get(token, self._ids.get(token))

    def id_to_token(self, token: int) -> str | None:
        return self._tokens.get(token)

    def encode(self, text: str) -> list[int]:
        def encode_normal(part: str) -> Iterator[int]:
            return self._around_added(self._found_once_normal, self._normalize(part), self._encode_words)

        return list(self._around_added(self._found_first, text, encode_normal))

    def decode(self, tokens: Tokens) -> str:
        return b"".join(map(self._bytes_of, tokens)).decode(errors="replace")

    def streaming_decoder(self) -> Callable[[int], str]:
        stream = codecs.getincrementaldecoder("utf-8")("replace")
        return lambda token: stream.decode(self._bytes_of(token))

    def _around_added(self, added: Any, text: str, encode_between: Callable[[str], Iterator[int]]) -> Iterator[int]:
        for index, part in enumerate(added.split(text)):
            yield from [self._added[part]] if index % 2 else encode_between(part)

    def _encode_words(self, text: str) -> Iterator[int]:
        words = [text]
        for splitter in self._splitters:
            words = [piece for word in words for piece in _isolate(splitter, word) if piece]
        for word in words:
            yield from self._encode_word(word)

    def _merge(self, word: str) -> list[int]:
        """Join the best-ranked pair of neighbours, the leftmost of equals, for as long as there is one."""
        spelled = "".join(_LETTERS[byte] for byte in word.encode())
        if self._takes_whole_words and spelled in self._ids:
            return [self._ids[spelled]]
        # A part stays where it starts, and those that it has swallowed are empty. Some vocabularies lack a few bytes.
        parts = [letter for letter in spelled if letter in self._ids]
        before = list(range(-1, len(parts)))
        queue: list[tuple[int, int]] = []

        def rank_at(left: int) -> int | None:
            right = left + len(parts[left])
            return self._ranks.get(f"{parts[left]} {parts[right]}") if right < len(parts) else None

        def offer(left: int) -> None:
            if left >= 0 and (rank := rank_at(left)) is not None:
                heapq.heappush(queue, (rank, left))

        for left in range(len(parts)):
            offer(left)
        while queue:
            rank, left = heapq.heappop(queue)
            if rank_at(left) == rank:  # or one of the two has been joined since
                right = left + len(parts[left])
                parts[left], parts[right] = parts[left] + parts[right], ""
                before[left + len(parts[left])] = left
                offer(before[left])
                offer(left)
        return [self._ids[part] for part in parts if part]

    def _bytes_of(self, token: int) -> bytes:
        spelled = self._tokens.get(token, "")  # a model may have more rows than it has tokens
        return bytes(map(_BYTES.__getitem__, spelled)) if _BYTES.keys() >= set(spelled) else spelled.encode()


def _any_of(tokens: Sequence[str]) -> Any:
    return regex.compile(f"({'|'.join(map(regex.escape, sorted(tokens, key=len, reverse=True))) or '(?!)'})")


def _isolate(pattern: Any, text: str) -> Iterator[str]:
    """The matches, and what lies between them."""
    done = 0
    for match in pattern.finditer(text):
        yield from (text[done : match.start()], match[0])
        done = match.end()
    yield text[done:]


def _word_patterns(splitting: Part | None) -> Iterator[str]:
    *steps, last = (splitting or {}).get("pretokenizers") or [splitting]
    for step in steps:
        match step:
            case {"type": "Digits", "individual_digits": singly}:
                yield r"\p{N}" if singly else r"\p{N}+"
            case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}:
                yield pattern
            case _:
                raise refusal(f"it splits words by an unusual {step['type']}")
    if not last or last["type"] != "ByteLevel" or last["add_prefix_space"]:
        raise refusal("it does not take the bytes of the text as they are")
    if last.get("use_regex", True):
        yield _GPT2_WORDS


def _check_is_plain(description: Part) -> None:
    model = description["model"]
    if model["type"] != "BPE" or (description["decoder"] or {}).get("type") != "ByteLevel":
        raise refusal("it is not byte-level BPE")
    if description["normalizer"] not in (None, {"type": "NFC"}):
        raise refusal("it normalises text other than by NFC")
    options = ("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
    used = [name for name in options if model.get(name)]
    used += [name for name in ("single_word", "lstrip", "rstrip") if any(t[name] for t in description["added_tokens"])]
    if used:
        raise refusal(f"it uses {used[0]}")


def refusal(reason: str) -> InputError:
    return InputError(f"A phone cannot run this model's tokenizer: {reason}. Use a SmolLM2, Qwen or Llama 3 model.")
