"""Single-cell count matrices, with a row for each cell and a column for each gene."""

import csv
from pathlib import Path

import numpy as np

from cgttrl.errors import InputError

_MOST_CELLS = 10_000  # the starter holds a distance for each pair
_MOST_ENTRIES = 50_000_000


def simulated_counts(cells: int = 600, genes: int = 800) -> np.ndarray:
    """Six kinds of cell that also vary smoothly, sequenced to different depths."""
    random = np.random.default_rng(0)
    kinds = random.normal(0, 1.5, (6, genes)) * (random.random((6, genes)) < 0.15)
    drift = random.normal(0, 1, (cells, 4)) @ random.normal(0, 0.2, (4, genes))
    rates = np.exp(random.normal(0, 1.2, genes) + kinds[random.integers(6, size=cells)] + drift)
    depths = random.lognormal(np.log(600), 0.35, (cells, 1))
    return random.poisson(depths * rates / rates.sum(axis=1, keepdims=True))


def read_counts(path: Path) -> np.ndarray:
    readers = {".npy": _mapped, ".mtx": _matrix_market, ".csv": _delimited, ".tsv": _delimited}
    if path.suffix.lower() not in readers:
        raise InputError(f"{path} is not a count matrix. Give a file that ends in {', '.join(readers)}.")
    try:
        counts = readers[path.suffix.lower()](path)
    except (OSError, ValueError, EOFError, csv.Error) as error:
        raise InputError(f"{path} cannot be used as a count matrix: {error}") from error
    if counts.dtype.kind not in "iuf":
        raise InputError(f"{path} holds {counts.dtype}; give raw counts.")
    if (bad := np.argwhere(~((counts >= 0) & (counts < 2**31) & (counts == counts.round())))).size:
        cell, gene = bad[0]
        raise InputError(f"{path} has {counts[cell, gene]} for cell {cell + 1}, gene {gene + 1}; give raw counts.")
    return np.array(counts, dtype=np.int64)


def _check_size(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] > _MOST_CELLS or shape[0] * shape[1] > _MOST_ENTRIES:
        most = f"{_MOST_CELLS:,} cells and {_MOST_ENTRIES:,} entries"
        raise ValueError(f"its shape is {shape}. Give a row for each cell, with at most {most}.")


def _mapped(path: Path) -> np.ndarray:
    counts = np.lib.format.open_memmap(path, mode="r")
    _check_size(counts.shape)
    return counts


def _matrix_market(path: Path) -> np.ndarray:
    from scipy import io, sparse

    _check_size(io.mminfo(path)[:2])
    return sparse.coo_array(io.mmread(path, spmatrix=False)).toarray()


def _delimited(path: Path) -> np.ndarray:
    """The first row may name the genes, and the first column the cells."""
    rows: list[np.ndarray] = []
    named_cells = False
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        for index, row in enumerate(filter(None, reader)):
            if index == 0 and not (row[0] and _is_number(row[-1])):
                named_cells = not row[0]  # as pandas writes its index, which may be of numbers
                continue
            named_cells |= not rows and not _is_number(row[0])
            try:
                rows.append(np.array(row[named_cells:], dtype=float))
            except ValueError as error:
                raise ValueError(f"line {reader.line_num}: {error}") from None
            if len(rows[-1]) != len(rows[0]):
                raise ValueError(f"line {reader.line_num} has {len(rows[-1])} counts, not {len(rows[0])}")
            _check_size((len(rows), len(rows[0])))
    if not rows:
        raise ValueError("it has no rows")
    return np.array(rows)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
