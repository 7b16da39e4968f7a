"""From logits to tokens, log-probabilities and their derivatives. Temperature 0 is greedy, scored at 1."""

import torch
from torch import Tensor


def choose_tokens(logits: Tensor, temperature: float, draws: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's next token and its log-probability. A row's uniform draw picks from its cumulative odds."""
    logprobs = (logits.float() / (temperature or 1.0)).log_softmax(-1)
    if temperature:
        cumulative = logprobs.exp().cumsum(-1)
        tokens = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:], right=True)
        tokens = tokens.clamp_max(logits.shape[-1] - 1)
    else:
        tokens = logprobs.argmax(-1, keepdim=True)
    return tokens[:, 0], logprobs.gather(-1, tokens)[:, 0]


def score_tokens(logits: Tensor, temperature: float, tokens: Tensor) -> Tensor:
    """The log-probability of each row's token. Overwrites `logits` with its derivative by them."""
    logprobs = (logits.float() / temperature).log_softmax(-1)
    picked = logprobs.gather(-1, tokens[:, None])
    logits.copy_(logprobs.exp_().neg_().scatter_(-1, tokens[:, None], -picked.expm1()).div_(temperature))
    return picked[:, 0]
