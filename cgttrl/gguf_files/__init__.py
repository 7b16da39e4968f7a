"""GGUF files: models and adapters written as them, and a folder rebuilt from one. None of it needs llama.cpp."""

from importlib.util import find_spec

from cgttrl.errors import InputError

if not find_spec("gguf"):
    raise InputError('GGUF files need gguf. Install it: pip install ".[llamacpp]", in a clone of cgttrl')
