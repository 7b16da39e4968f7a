"""An inverted TF-IDF index: scikit-learn fits it, NumPy queries it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cgttrl.retrieval.terms import terms
from cgttrl.retrieval.texts import Texts


@dataclass(frozen=True, eq=False)
class Index:
    """Term `t` occurs in `rows[starts[t]:starts[t + 1]]`, with the `weights` at the same places."""

    size: int
    vocabulary: Texts  # sorted
    idf: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    weights: np.ndarray

    def cosines(self, query: str) -> np.ndarray:
        """The query's cosine with every row."""
        query_weights = {}
        for term, count in sorted(Counter(terms(query)).items()):
            column = bisect_left(self.vocabulary, term)
            if column < len(self.vocabulary) and self.vocabulary[column] == term:
                query_weights[column] = count * float(self.idf[column])
        length = sum(weight**2 for weight in query_weights.values()) ** 0.5
        cosines = np.zeros(self.size)
        for column, weight in query_weights.items():
            postings = slice(self.starts[column], self.starts[column + 1])
            np.add.at(cosines, self.rows[postings], np.multiply(self.weights[postings], weight / length, dtype=float))
        # Rounding to the weights' precision keeps the order of the additions from breaking a tie.
        return np.minimum(cosines.astype(np.float32), 1)


def fit_index(questions: Sequence[str]) -> Index:
    if not any(map(terms, questions)):  # scikit-learn refuses an empty vocabulary
        nothing = np.zeros(0, np.float32)
        return Index(len(questions), Texts.pack([]), nothing, np.zeros(1, np.int64), np.zeros(0, np.int32), nothing)

    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer=terms)
    by_term = vectorizer.fit_transform(questions).tocsc()
    return Index(
        size=len(questions),
        vocabulary=Texts.pack(vectorizer.get_feature_names_out()),
        idf=vectorizer.idf_,
        starts=by_term.indptr.astype(np.int64),
        rows=by_term.indices.astype(np.int32, copy=False),
        weights=by_term.data.astype(np.float32),
    )


def best_first(scores: np.ndarray) -> Iterator[int]:
    """Positions by falling score, ties to the lower one. Only as many are sorted as the caller takes."""
    done, wanted = 0, 16
    while done < len(scores):
        wanted = min(wanted, len(scores))
        cutoff = np.partition(scores, -wanted)[-wanted]
        above = np.flatnonzero(scores > cutoff)
        ranked = np.concatenate([above[np.argsort(-scores[above], kind="stable")], np.flatnonzero(scores == cutoff)])
        yield from ranked[done:wanted].tolist()
        done, wanted = wanted, wanted * 8
