"""An adapted model as GGUF files, for llama.cpp's programs and for Ollama."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cgttrl.adapter import Adapter
from cgttrl.exporter import Text
from cgttrl.gguf_files.container import Contents, Encoding, write_gguf
from cgttrl.gguf_files.layout import Layout
from cgttrl.gguf_files.packing import encoded, merged, model_contents
from cgttrl.model_files import gguf_source
from cgttrl.runtime import Hardware
from cgttrl_llamacpp.hardware import choose_device
from cgttrl_llamacpp.sampler import LlamaSampler

_MODEL, _ADAPTER = "model.gguf", "adapter.gguf"


class Gguf:
    """The adapter stays apart, in float32, because merging it into quantised weights would round it away."""

    usage = f"llama-cli -m {{out}}/{_MODEL} --lora {{out}}/{_ADAPTER}"

    def write(self, model: Path, base_name: str, adapter: Adapter, out: Path) -> None:
        base = _base_for(adapter, model, base_name)
        if source := gguf_source(model):
            shutil.copyfile(source, out / _MODEL)
        else:
            write_gguf(out / _MODEL, encoded(base, Encoding.Q8_0))
        write_gguf(out / _ADAPTER, Layout.of(base.metadata).adapter_contents(adapter))

    def score(self, model: Path, out: Path, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        return _score(texts, out / _MODEL), _score(texts, out / _MODEL, out / _ADAPTER)


class Ollama:
    """Ollama takes no adapters, so it is merged, and at 16 bits so that it survives."""

    usage = "ollama create adapted -f {out}/Modelfile && ollama run adapted"

    def write(self, model: Path, base_name: str, adapter: Adapter, out: Path) -> None:
        write_gguf(out / _MODEL, encoded(merged(_base_for(adapter, model, base_name), adapter), Encoding.F16))
        (out / "Modelfile").write_text(f"FROM ./{_MODEL}\n")

    def score(self, model: Path, out: Path, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        with TemporaryDirectory(dir=out) as scratch:  # the system's own may be in memory, or small
            write_gguf(base := Path(scratch) / _MODEL, encoded(model_contents(model, reads_text=False), Encoding.F16))
            before = _score(texts, base)
        return before, _score(texts, out / _MODEL)


def _base_for(adapter: Adapter, model: Path, name: str) -> Contents:
    base = model_contents(model)
    adapter.check_matches(Layout.of(base.metadata).layer_shapes(base.tensors))
    # Of a path, only the last part: the file may be passed on.
    return Contents({"general.name": Path(name).name} | base.metadata, base.tensors)


def _score(texts: Sequence[Text], model: Path, adapter: Path | None = None) -> np.ndarray:
    sampler = LlamaSampler(model, choose_device(Hardware()))
    sampler.load_adapter(adapter)
    return np.concatenate([sampler.score(prompt, response) for prompt, response in texts])
