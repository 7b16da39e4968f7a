"""Tiny models with tokenizers of the kinds that a GGUF file can hold."""

import json
import shutil
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from cgttrl.conformance.tiny import tiny_model
from cgttrl.gguf_files.container import Encoding, write_gguf
from cgttrl.gguf_files.packing import encoded, model_contents

TEXTS = [
    "Mia's 14 stamps cost $1234567.89, and she'LL sell 1234 of them!",
    "  two spaces,\ttab\n\n\nlines \r\n and   more   ",
    "naïve café: 数学 \N{GRINNING FACE} \\boxed{\\frac{3}{4}}",
    "<|im_start|>user\nthe stamps<|im_end|>\n<think>of them</think>",
]
SPLITTINGS = ["gpt-2", "smollm", "qwen2", "llama-bpe", "sentencepiece"]
SCALED_ROPES = {
    "linear": {"rope_type": "linear", "factor": 4.0},
    "yarn": {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 64, "attention_factor": 1.1},
}
_MARKERS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@cache
def readable_model(architecture="llama", splitting="smollm", rope=None, **sizes):
    """Its vocabulary has rows to spare, as Qwen's has."""
    source = tiny_model(architecture, vocab_size=384, **sizes)
    folder = Path(mkdtemp(dir=source))  # which is removed with it
    shutil.copy(source / "model.safetensors", folder)
    config = json.loads((source / "config.json").read_text()) | {"eos_token_id": [0, 2]}
    config["rope_parameters"] |= SCALED_ROPES.get(rope, {})
    options = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "chat_template": _TEMPLATE}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps(options))
    tokenizer = _sentencepiece() if splitting == "sentencepiece" else _byte_level(splitting)
    tokenizer.add_special_tokens(_MARKERS)
    if splitting != "sentencepiece":
        tokenizer.add_tokens(["<think>", "</think>"])
    if splitting in ("llama-bpe", "sentencepiece"):
        start = [("<|im_start|>", 1)]
        tokenizer.post_processor = processors.TemplateProcessing(single="<|im_start|> $A", special_tokens=start)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def packed(folder, into, encoding=Encoding.F32):
    write_gguf(path := into / "model.gguf", encoded(model_contents(folder), encoding))
    return path


def _learn(tokenizer, size, alphabet=()):
    """Vocabulary and merges. Texts are not split as they are learnt, so only the right splitting gives the same ids."""
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=_MARKERS, initial_alphabet=list(alphabet), show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS[:2], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def _byte_level(splitting):
    only_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    gpt2 = pre_tokenizers.ByteLevel(add_prefix_space=False, trim_offsets=False)
    llama3_words = _QWEN2_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
    steps = {
        "gpt-2": [gpt2],
        "smollm": [pre_tokenizers.Digits(individual_digits=True), gpt2],
        "qwen2": [pre_tokenizers.Split(Regex(_QWEN2_WORDS), "isolated"), only_bytes],
        "llama-bpe": [pre_tokenizers.Split(Regex(llama3_words), "isolated"), only_bytes],
    }
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = only_bytes
    tokenizer = Tokenizer(
        models.BPE(*_learn(tokenizer, 370, only_bytes.alphabet()), ignore_merges=splitting == "llama-bpe")
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(steps[splitting]), decoders.ByteLevel()
    tokenizer.normalizer = normalizers.NFC() if splitting == "qwen2" else None
    return tokenizer


def _sentencepiece():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    vocabulary, merges = _learn(tokenizer, 110)
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    tokenizer.normalizer, tokenizer.decoder = normalizer, decoders.Sequence(steps)
    return tokenizer
