"""Corpora of verifiable tasks: from files, the hub, pools, reasoning-gym or memory."""

from cgttrl.curriculum.corpus.opening import Corpus, CorpusSource, OnProgress, open_corpus
from cgttrl.curriculum.corpus.parts import Part

__all__ = ["Corpus", "CorpusSource", "OnProgress", "Part", "open_corpus"]
