"""Keys and values in pages of 64 tokens, and the plan of which queries read which pages."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cgttrl.engine.architecture import Architecture
from cgttrl_torch.fast.cpu.products import PANEL

PAGE = PANEL  # tokens
_BLOCK_QUERIES = 72  # whose scores are held together


class Run(NamedTuple):
    """Consecutive tokens of one sequence. Each sees that sequence from its `start` up to itself."""

    pages: Sequence[int]
    start: int  # slots count through `pages`
    first: int  # the slot of the run's first token
    tokens: int


class Block(NamedTuple):
    """Adjacent runs that also see the same prompt, whose pages are read once for all of them."""

    prompt_pages: Sequence[int]
    prompt_length: int
    runs: Sequence[Run]


class Plan(NamedTuple):
    """Blocks as tables. A token's scores lie in columns: the prompt's pages, then its run's."""

    blocks: np.ndarray  # first token, end token, first tile, end tile
    tiles: np.ndarray  # first token, end token, page, column
    sight: np.ndarray  # for each token, the columns where the prompt ends, its own start and end, and its tiles end


def pages_for(slots: int) -> int:
    return -(-slots // PAGE)


def block_tokens(model: Architecture) -> int:
    return max(1, _BLOCK_QUERIES * model.kv_heads // model.heads)


def make_plan(blocks: Iterable[Block]) -> Plan:
    bounds: list[tuple[int, ...]] = []
    tiles: list[tuple[int, ...]] = []
    sight: list[tuple[int, ...]] = []
    for prompt_pages, prompt_length, runs in blocks:
        first_token, first_tile = len(sight), len(tiles)
        end_token, shared = first_token + sum(run.tokens for run in runs), pages_for(prompt_length)
        tiles += [(first_token, end_token, prompt_pages[index], index * PAGE) for index in range(shared)]
        for pages, start, first, tokens in runs:
            shift = (shared - start // PAGE) * PAGE  # from slots to columns
            seen = range(start // PAGE, pages_for(first + tokens))
            tiles += [(len(sight), len(sight) + tokens, pages[index], index * PAGE + shift) for index in seen]
            ends = range(first + 1 + shift, first + 1 + shift + tokens)
            sight += [(prompt_length, start + shift, end, seen.stop * PAGE + shift) for end in ends]
        bounds.append((first_token, end_token, first_tile, len(tiles)))
    return Plan(*(np.array(table, np.int64).reshape(-1, 4) for table in (bounds, tiles, sight)))


def plan_sequences(pages: Sequence[int], prefix: int, lengths: Sequence[int], block_tokens: int) -> Plan:
    """For sequences that lie end to end after a shared prefix."""
    blocks, start = [], prefix
    for length in lengths:
        for first in range(start, start + length, block_tokens):
            blocks.append(Block(pages, prefix, [Run(pages, start, first, min(block_tokens, start + length - first))]))
        start += length
    return make_plan(blocks)
