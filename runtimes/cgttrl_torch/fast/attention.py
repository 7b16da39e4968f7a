"""Attention over whole sequences, in torch's operations. Shapes are as in `backend`."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cgttrl.engine.architecture import Architecture

Attend = Callable[[int, Tensor, Tensor], Tensor]  # layer, queries, kv -> (n, heads * head_width)


def packed_attention(
    model: Architecture, device: torch.device, dtype: torch.dtype, prefix: int, lengths: Sequence[int]
) -> Callable[[Tensor, Tensor], Tensor]:
    # One long sequence is causal attention with idle queries for its prefix: no mask, so CUDA's flash kernel takes it.
    mask, idle = None, prefix
    if len(lengths) > 1 or prefix > sum(lengths):
        owner = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths)).to(device)
        visible = F.pad((owner[:, None] == owner).tril(), (prefix, 0), value=True)
        mask, idle = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf), 0

    def attend(queries: Tensor, kv: Tensor) -> Tensor:
        queries = F.pad(queries, (0, 0, idle, 0)) if idle else queries
        queries, kv = (x.unflatten(1, (-1, model.head_width)).transpose(0, 1)[None] for x in (queries, kv))
        # CUDA's memory-efficient kernel takes a mask, but not grouped heads.
        keys, values = kv.repeat_interleave(model.heads // model.kv_heads, dim=1).chunk(2, dim=1)
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask, is_causal=mask is None)
        return mixed[0].transpose(0, 1).flatten(1)[idle:]

    return attend
