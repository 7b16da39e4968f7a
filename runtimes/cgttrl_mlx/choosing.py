"""Choosing tokens on the device, as `cgttrl.engine.sampling.choose_tokens` does on the host."""

import mlx.core as mx

_BLOCK = 256
_BELOW_ONE = 1 - 2**-24


def draw_tokens(logits: mx.array, draws: mx.array) -> mx.array:
    """First a block, then a token in it: a float32 running sum over a whole vocabulary would lose the rare tokens."""
    rows, vocabulary = logits.shape
    odds = mx.exp(logits - logits.max(axis=-1, keepdims=True))
    blocks = mx.pad(odds, [(0, 0), (0, -vocabulary % _BLOCK)]).reshape(rows, -1, _BLOCK)
    block, draws = _pick(blocks.sum(axis=-1), draws)
    within, _ = _pick(blocks[mx.arange(rows), block], draws)
    return block * _BLOCK + within


def _pick(odds: mx.array, draws: mx.array) -> tuple[mx.array, mx.array]:
    """The column that each row's draw falls in, and how far into it, from 0 to below 1."""
    totals = odds.cumsum(axis=-1)
    excess = totals - draws[:, None] * totals[:, -1:]
    column = ((excess > 0) & (odds > 0)).argmax(axis=-1)
    depth = mx.take_along_axis(1 - excess / odds, column[:, None], axis=-1)[:, 0]
    return column, mx.clip(depth, 0, _BELOW_ONE)
