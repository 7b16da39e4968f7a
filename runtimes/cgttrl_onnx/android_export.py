"""Exporting for a phone: the ONNX export, for a model whose tokenizer the phone reproduces."""

import json
from pathlib import Path

import regex

from cgttrl.adapter import Adapter
from cgttrl.chat import StockVocabulary, load_tokenizer
from cgttrl.device.tokenizer import BytePairs, refusal
from cgttrl.export_folder import Export
from cgttrl_onnx.export import Onnx

_AWKWARD_TEXTS = [
    "She'LL pay $1,234,567.89 for 3½ kg; it's 50% off... isn't it?!\r\n\r\n  x^2 =\t\\frac{-b}{2a}   \n",
    "naïve cafe\u0301, İstanbul, ſ'ſ, Straße, ٣٤٥ درهم, 数学は楽しい, 수학, हिन्दी १२३, ไทย, Ⅻ ² 👩🏽‍🔬🇯🇵",
    "".join(map(chr, range(256))) + "\u00a0\u2003\u2028\u200b\u3000\ufeff a",
]
_CHECKED_EXAMPLES = 200


class Android(Onnx):
    usage = "android-bridge/check {out}"

    def write(self, model: Path, base_name: str, adapter: Adapter, out: Path) -> None:
        description = load_tokenizer(model).to_str()  # with every field spelled out, whatever form the model's has
        pool = Export(out).pool
        examples = (pool[index] for index in range(0, len(pool), len(pool) // _CHECKED_EXAMPLES + 1))
        _check_tokenizer(model, description, [f"{example.question}\n{example.solution}" for example in examples])
        (out / "tokenizer.json").write_text(description, encoding="utf-8")
        super().write(model, base_name, adapter, out)


def _check_tokenizer(model: Path, description: str, texts: list[str]) -> None:
    stock = StockVocabulary(model)
    try:
        own = BytePairs(json.loads(description))
    except regex.error as error:
        raise refusal(f"its pattern for words cannot be read ({error})") from error
    for text in [*_AWKWARD_TEXTS, " a\n".join(stock.markers), *texts]:
        tokens = stock.encode(text)
        if own.encode(text) != tokens or own.decode(tokens) != stock.decode(tokens):
            raise refusal(f"it would get {text[:60]!r} wrong")
