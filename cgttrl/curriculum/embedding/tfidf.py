"""TF-IDF over words, symbols and the shapes of numbers. Terms are hashed, so no vocabulary has to be held."""

import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

from cgttrl.retrieval.terms import terms

WIDTH = 2**14

_NUMBER = re.compile(r"\d+")
_SYMBOL = re.compile(r"[^\w\s]")


def count_terms(texts: Sequence[str]) -> sparse.csr_array:
    hasher = HashingVectorizer(analyzer=_terms, n_features=WIDTH, alternate_sign=False, norm=None, dtype=np.float32)
    return sparse.csr_array(hasher.transform(texts))


def weigh(tasks: sparse.csr_array, targets: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    weights = TfidfTransformer(sublinear_tf=True).fit(tasks)
    return sparse.csr_array(weights.transform(tasks)), sparse.csr_array(weights.transform(targets))


def _terms(text: str) -> list[str]:
    """Which numbers a task has says little of its kind, while `(2 + 3) * 4` has nothing but numbers and symbols."""
    # The empty term is in every text, so that no vector is zero.
    return ["", *terms(_NUMBER.sub(" 00 ", text)), *_SYMBOL.findall(text)]
