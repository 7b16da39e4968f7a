"""A tokenizer as GGUF metadata, and back.

A file names its way of splitting text instead of describing it, so only the ways listed here can cross over.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from cgttrl.errors import InputError
from cgttrl.gguf_files.container import Metadata

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # as SentencePiece writes one
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True)
class _Splitting:
    pre_tokenizer: Any
    normalizer: Any = None
    ignore_merges: bool = False


def _bytes_after(first: Any, *, gpt2_words: bool) -> Any:
    return pre_tokenizers.Sequence([first, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=gpt2_words)])


def _words(digits: str) -> Any:
    return _bytes_after(pre_tokenizers.Split(Regex(_WORDS.replace("DIGITS", digits)), "isolated"), gpt2_words=False)


_BYTE_LEVEL = {
    "gpt-2": _Splitting(pre_tokenizers.ByteLevel(add_prefix_space=False)),
    "smollm": _Splitting(_bytes_after(pre_tokenizers.Digits(individual_digits=True), gpt2_words=True)),
    "qwen2": _Splitting(_words(r"\p{N}"), normalizers.NFC()),
    "llama-bpe": _Splitting(_words(r"\p{N}{1,3}"), ignore_merges=True),
}
_OTHER_NAMES = {"llama3": "llama-bpe", "llama-v3": "llama-bpe", "deepseek-r1-qwen": "qwen2", "starcoder": "smollm"}
_SENTENCEPIECE = _Splitting(None, normalizers.Sequence([normalizers.Prepend(_SPACE), normalizers.Replace(" ", _SPACE)]))


def describe_tokenizer(tokenizer: Tokenizer, size: int) -> Metadata:
    """`size` is the model's, which may have rows to spare."""
    stored = json.loads(tokenizer.to_str())
    tokens = [tokenizer.id_to_token(index) for index in range(size)]
    kinds = np.array([TokenType.UNUSED if token is None else TokenType.NORMAL for token in tokens], np.int32)
    for index, added in tokenizer.get_added_tokens_decoder().items():
        if index < size:
            kinds[index] = TokenType.CONTROL if added.special else TokenType.USER_DEFINED

    merges = stored["model"].get("merges")
    name = next((name for name, splitting in _BYTE_LEVEL.items() if _splits_so(stored, splitting)), None)
    if name:
        values: Metadata = {"model": "gpt2", "pre": name, "merges": [" ".join(pair) for pair in merges]}
    elif _splits_so(stored, _SENTENCEPIECE) and stored["model"]["byte_fallback"]:
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
        scores = np.array([-ranks.get(token or "", len(merges)) for token in tokens], np.float32)
        single_bytes = {f"<0x{byte:02X}>" for byte in range(256)}
        kinds[[token in single_bytes for token in tokens]] = TokenType.BYTE
        values = {"model": "llama", "pre": "default", "scores": scores}
    else:
        raise InputError(
            f"This model's tokenizer is none of those that can be written as GGUF ({_known()}), and llama.cpp would "
            "misread text. Export it as merged, and convert that with llama.cpp's convert_hf_to_gguf.py."
        )
    values["tokens"] = [f"[PAD{index}]" if token is None else token for index, token in enumerate(tokens)]
    return {f"tokenizer.ggml.{key}": value for key, value in (values | {"token_type": kinds}).items()}


def _splits_so(stored: dict[str, Any], splitting: _Splitting) -> bool:
    wanted = json.loads(_assemble(models.BPE(), splitting).to_str())
    return (
        stored["model"]["type"] == "BPE"
        and stored["model"]["ignore_merges"] == splitting.ignore_merges
        and all(list(_steps(stored[part])) == list(_steps(wanted[part])) for part in ("normalizer", "pre_tokenizer"))
    )


def _steps(part: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """What a normalizer or a pre-tokenizer does to text, however it is nested."""
    if part and part["type"] == "Sequence":
        for inner in part.get("pretokenizers") or part.get("normalizers") or []:
            yield from _steps(inner)
    elif part:
        yield {key: value for key, value in part.items() if key != "trim_offsets"}


def rebuild_tokenizer(metadata: Metadata) -> Tokenizer:
    values = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    model, name = values.get("model", "none"), values.get("pre", "unnamed")
    splitting = _BYTE_LEVEL.get(_OTHER_NAMES.get(name, name)) if model == "gpt2" else None
    if not splitting and model != "llama":
        raise InputError(
            f"This GGUF file's tokenizer ({model}, {name}) is none of those that can be rebuilt ({_known()}). "
            "Name the model's hub name or folder instead."
        )
    tokens = values["tokens"]
    kinds = values["token_type"].tolist() if "token_type" in values else [TokenType.NORMAL] * len(tokens)
    ids = {token: index for index, token in enumerate(tokens) if kinds[index] != TokenType.UNUSED}
    ids |= {token: index for index, token in enumerate(tokens[: max(ids.values())]) if token not in ids}  # no gaps
    if splitting:
        merges = [(merge[: (gap := merge.index(" ", 1))], merge[gap + 1 :]) for merge in values["merges"]]
        tokenizer = _assemble(_bpe(ids, merges, ignore_merges=splitting.ignore_merges), splitting)
        tokenizer.decoder = decoders.ByteLevel()
    else:
        tokenizer = _sentencepiece(ids, values["scores"].tolist(), bool(values.get("add_space_prefix", True)))
    tokenizer.add_tokens(
        [
            AddedToken(token, special=kind != TokenType.USER_DEFINED, normalized=False)
            for token, kind in zip(tokens, kinds, strict=True)
            if kind in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
        ]
    )
    return tokenizer


def _sentencepiece(ids: dict[str, int], scores: list[float], space_first: bool) -> Tokenizer:
    """It joins whichever neighbours make the piece with the best score, which BPE does given merges in that order."""
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(ids, key=lambda piece: -scores[ids[piece]])
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    splitting = _SENTENCEPIECE if space_first else _Splitting(None, normalizers.Replace(" ", _SPACE))
    tokenizer = _assemble(_bpe(ids, merges, byte_fallback=True), splitting)
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=int(space_first))])
    return tokenizer


def _bpe(ids: dict[str, int], merges: list[tuple[str, str]], **options: Any) -> Any:
    """llama.cpp passes over a merge of pieces that are not tokens, and tokenizers refuses one."""
    return models.BPE(ids, [(a, b) for a, b in merges if a in ids and b in ids and a + b in ids], **options)


def _assemble(model: Any, splitting: _Splitting) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = splitting.normalizer, splitting.pre_tokenizer
    return tokenizer


def _known() -> str:
    return f"{', '.join(_BYTE_LEVEL)} and SentencePiece"
