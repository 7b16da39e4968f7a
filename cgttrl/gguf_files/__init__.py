"""GGUF files: models and adapters written as them, and a folder rebuilt from one. None of it needs llama.cpp."""

from cgttrl.errors import needing_extra

with needing_extra("llamacpp", "A GGUF file"):
    import gguf  # noqa: F401
