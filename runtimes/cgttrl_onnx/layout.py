"""What the graphs, the stored weights and the code that runs them agree on."""

from cgttrl.engine.architecture import Architecture

# Layers that share an input are one matrix, with their outputs side by side.
LINEARS = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "out": ("self_attn.o_proj",),
    "widen": ("mlp.gate_proj", "mlp.up_proj"),
    "narrow": ("mlp.down_proj",),
}

# The head and the embeddings are stored in blocks of tokens, since a backward pass turns a whole matrix into floats.
# Rows a power of two apart would crowd the same lines of the processor's cache.
VOCABULARY_BLOCK = 4032


def part_names(linear: str, layer: int) -> list[str]:
    """transformers' names for the layers that make up a matrix."""
    return [f"model.layers.{layer}.{part}" for part in LINEARS[linear]]


def block_starts(architecture: Architecture) -> range:
    return range(0, architecture.vocabulary, VOCABULARY_BLOCK)


def cache_type(precision: str) -> str:
    """Of the attention's keys and values."""
    return "float32" if precision == "float32" else "float16"
