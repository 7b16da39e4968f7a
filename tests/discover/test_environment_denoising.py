import numpy as np
import pytest
from scipy import io, sparse

from cgttrl.discover.environment import open_environment
from cgttrl.discover.environments._counts import read_counts, simulated_counts
from cgttrl.discover.environments.denoising import Denoising, build, denoise, mean_squared_error, poisson_loss
from cgttrl.errors import InputError

COUNTS = simulated_counts(cells=30, genes=400)


def test_the_metrics_by_hand():
    held_out, denoised = np.array([[1.0, 0], [0, 0]]), np.array([[1.0, 3], [0, 0]])
    error = ((np.log(10_001) - np.log(2501)) ** 2 + np.log(7501) ** 2) / 4
    assert mean_squared_error(held_out, denoised) == pytest.approx(error)
    assert poisson_loss(np.full((2, 2), 2.5), held_out, denoised) == pytest.approx((1 + 0.3 * np.log(1e6)) / 4)


def test_the_starter_beats_the_raw_counts_which_are_not_valid():
    environment = open_environment("denoising", seconds=300)
    start = environment.start(0)
    assert 0.05 < start.value == 1 - start.figure / build().raw_error
    smoother = environment.evaluate(f"```\n{start.code.replace('range(3)', 'range(2)')}```", start)
    assert smoother.reward == 1 / smoother.state.figure != 1 / start.figure
    assert "Poisson loss" in environment.evaluate("```\ndef denoise(counts): return counts\n```", start).error
    assert "real NumPy array" in environment.evaluate("```\ndef denoise(counts): return 0.01, 0.08\n```", start).error


def test_the_sandbox_gets_the_counts_without_those_held_out():
    task = Denoising(COUNTS, seconds=300)
    assert 0.08 < task.held_out.sum() / COUNTS.sum() < 0.12
    with pytest.raises(ValueError, match=f"Exception: {task.counts.sum()}$"):
        task.score("def denoise(counts): raise Exception(counts.sum())")


@pytest.mark.parametrize("entry", [-1e-9, np.nan, np.inf, COUNTS.sum()])
def test_one_bad_entry_makes_a_result_invalid(entry):
    task = Denoising(COUNTS, seconds=1)
    denoised = denoise(task.counts)
    assert task.judge(denoised) > 0
    denoised[3, 3] = entry
    with pytest.raises(ValueError, match="an entry is"):
        task.judge(denoised)


@pytest.mark.parametrize("molecules", [COUNTS, COUNTS * 500, COUNTS[:, :5], COUNTS > 0, np.full((20, 9), 4)])
def test_the_starter_is_valid_on_any_counts(molecules):
    task = Denoising(molecules.astype(int), seconds=1)
    assert task.judge(denoise(task.counts)) > 0


def test_every_format_gives_the_same_counts(tmp_path):
    np.save(tmp_path / "a.npy", COUNTS)
    io.mmwrite(tmp_path / "a.mtx", sparse.coo_array(COUNTS))
    np.savetxt(tmp_path / "a.tsv", COUNTS, delimiter="\t")
    genes, rows = ",".join(f"g{n}" for n in range(400)), [",".join(map(str, row)) for row in COUNTS]
    (tmp_path / "genes.csv").write_text("\n".join([genes, *rows]))
    (tmp_path / "named.csv").write_text("\n".join([f"cell,{genes}", *(f"AAC,{row}" for row in rows)]))
    (tmp_path / "index.csv").write_text("\n".join([f",{genes}", *(f"{n},{row}" for n, row in enumerate(rows))]))
    assert [np.array_equal(read_counts(path), COUNTS) for path in tmp_path.glob("*.*")] == [True] * 6

    first = open_environment("denoising", data=tmp_path / "a.npy")
    assert "30 cells" in first.definition.description
    np.save(tmp_path / "a.npy", COUNTS + 1)
    assert open_environment("denoising", data=tmp_path / "a.npy").fingerprint != first.fingerprint


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "1,2\n3,0.5", "0.5 for cell 2, gene 2"),
        ("a.csv", "1,2\n-3,nan", "-3.0 for cell 2, gene 1"),
        ("a.csv", "1,2\n3,x", "line 2"),
        ("a.csv", "1,2\n3", "line 2 has 1 counts"),
        ("a.csv", "1,2\n3,4", "too few"),
        ("a.csv", "", "no rows"),
        ("a.npy", "text", "cannot be used"),
        ("a.mtx", "%%MatrixMarket matrix coordinate integer general\n99999 99999 0\n", "at most"),
        ("a.h5ad", "", r"\.npy, \.mtx"),
    ],
)
def test_a_bad_matrix_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        open_environment("denoising", data=tmp_path / name)
