"""A model's tokenizer and chat template, read from its own files without loading a framework."""

import json
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from cgttrl.errors import InputError
from cgttrl.model_files import BUNDLE_FORMAT, EXPORT_MANIFEST, read_json
from cgttrl.objective import Tokens

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Message = dict[str, str]

# For models that bring none. The end token after each example teaches a base model to stop.
_PLAIN_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{% if message.role == 'user' %}Question: {{ message.content }}\n"
    "Answer:{% else %} {{ message.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
_TODAY = date(2025, 1, 1)  # some templates print the date, and a resumed run needs the same prompts

# A token that shows that a model thinks; what ends its thinking; and how it then begins an answer.
THINKERS = {
    "</think>": ("</think>", "</think>\n\n"),
    "<|channel|>": ("<|channel|>final<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
}


class Vocabulary(Protocol):
    """What a chat needs of a tokenizer."""

    markers: Sequence[str]  # the special tokens

    def token_to_id(self, token: str) -> int | None: ...

    def id_to_token(self, token: int) -> str | None: ...

    def encode(self, text: str) -> list[int]: ...

    def decode(self, tokens: Tokens) -> str: ...

    def streaming_decoder(self) -> Callable[[int], str]: ...


class Chat:
    def __init__(self, folder: Path) -> None:
        config = read_json(folder / "config.json")
        config |= config.get("text_config") or {}
        options = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
        self._tokenizer = _load_vocabulary(folder)

        named = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in options.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        self.end_ids = _end_ids(config, read_json(folder / "generation_config.json"))
        if self.end_ids:
            named.setdefault("eos_token", self._tokenizer.id_to_token(min(self.end_ids)))
        if (end := self._tokenizer.token_to_id(named.get("eos_token") or "")) is not None:
            self.end_ids |= {end}

        source = template_source(folder, options)
        try:
            self._template = _template_environment().from_string(source, globals=named)
            opening = self._render([{"role": "user", "content": "?"}])
        except TemplateError as error:
            raise InputError(f"The chat template in {folder} fails ({error}). Choose another model.") from error
        self.opens_thinking = opening.rstrip().endswith("<think>")

        sizes = (config.get(key) for key in ("max_position_embeddings", "n_positions", "max_seq_len"))
        self.context_length: int = next(filter(None, sizes), 32768)
        may_think = any(mark in source for mark in ("<think>", *THINKERS))
        self.default_max_tokens = min(8192 if may_think else 512, self.context_length // 2)

    def encode(self, messages: Sequence[Message]) -> list[int]:
        """The prompt that asks for the assistant's next turn."""
        messages = [message | {"content": self._as_plain_text(message["content"])} for message in messages]
        return self._tokenizer.encode(self._render(messages))

    def encode_text(self, text: str) -> list[int]:
        """As the assistant would write it, without the template."""
        return self._tokenizer.encode(self._as_plain_text(text))

    def decode(self, tokens: Tokens) -> str:
        # Some models mark `</think>` as special, so only end tokens are dropped.
        return self._tokenizer.decode([t for t in tokens if t not in self.end_ids])

    def streaming_decoder(self) -> Callable[[int], str]:
        """Map each next token to the text that it completes, which is none in the middle of a character."""
        decode_next = self._tokenizer.streaming_decoder()
        return lambda token: "" if token in self.end_ids else decode_next(token)

    def _render(self, messages: Sequence[Message]) -> str:
        return self._template.render(messages=messages, add_generation_prompt=True, tools=None, documents=None)

    def _as_plain_text(self, text: str) -> str:
        """Keep a question that quotes a chat marker from ending its own turn."""
        for marker in self._tokenizer.markers:
            text = text.replace(marker, f"{marker[0]}\N{ZERO WIDTH SPACE}{marker[1:]}")
        return text


class StockVocabulary:
    """Any model's, by the `tokenizers` library."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = tokenizer = load_tokenizer(folder)
        self.markers: Sequence[str] = [t.content for t in tokenizer.get_added_tokens_decoder().values() if t.special]

    def token_to_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def id_to_token(self, token: int) -> str | None:
        return self._tokenizer.id_to_token(token)

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: Tokens) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=False)

    def streaming_decoder(self) -> Callable[[int], str]:
        from tokenizers.decoders import DecodeStream

        stream = DecodeStream(skip_special_tokens=False)
        return lambda token: stream.step(self._tokenizer, token) or ""


def _load_vocabulary(folder: Path) -> Vocabulary:
    """A phone has no `tokenizers`, so a bundle is read without it, wherever it is."""
    if read_json(folder / EXPORT_MANIFEST).get("format") == BUNDLE_FORMAT:
        from cgttrl.device.tokenizer import BytePairs

        return BytePairs(read_json(folder / "tokenizer.json"))
    return StockVocabulary(folder)


def load_tokenizer(folder: Path) -> "Tokenizer":
    from tokenizers import Tokenizer

    try:
        if (folder / "tokenizer.json").exists():
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        else:  # older formats, which transformers converts
            from transformers import AutoTokenizer

            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer
    except Exception as error:  # tokenizers raises no narrower type
        raise InputError(f"The tokenizer in {folder} cannot be read ({error}). Fetch the model again.") from error
    if tokenizer.get_vocab_size(with_added_tokens=False) < 8:  # transformers makes an empty one when files are missing
        raise InputError(f"{folder} holds no tokenizer. Save the model's tokenizer into that folder.")
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _end_ids(*configs: dict[str, Any]) -> frozenset[int]:
    values = [config["eos_token_id"] for config in configs if config.get("eos_token_id") is not None]
    return frozenset(end for value in values for end in (value if isinstance(value, list) else [value]))


def template_source(folder: Path, options: dict[str, Any]) -> str:
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text(encoding="utf-8")
    source = options.get("chat_template")
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}.get("default")
    return source or _PLAIN_TEMPLATE


class _GenerationTag(Extension):
    """`{% generation %}` marks spans for supervised training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _template_environment() -> ImmutableSandboxedEnvironment:
    """What transformers offers to a chat template."""

    def raise_exception(message: str) -> NoReturn:
        raise TemplateError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    environment.globals |= {"raise_exception": raise_exception, "strftime_now": _TODAY.strftime}
    return environment
