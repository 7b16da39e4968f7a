"""Pools of worked examples, searched by TF-IDF. Only building an index needs more than NumPy."""

from cgttrl.retrieval.added import PoolInfo, add_pool, list_pools
from cgttrl.retrieval.cache import open_pool
from cgttrl.retrieval.pool import Match, Pool, load_pool

__all__ = ["Match", "Pool", "PoolInfo", "add_pool", "list_pools", "load_pool", "open_pool"]
