"""Vardi's weights, against pymbar, cvxpy, closed forms and simulation."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from kernelthesis import debias
from kernelthesis.benchmarks.measure import peak_bytes
from kernelthesis.reference import vardi_reference

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def doubtful():
    """Allow the warnings that a hard problem deserves."""
    warnings.filterwarnings("ignore", "The (samples overlap|effective sample)")


tolerate_doubt = pytest.mark.usefixtures("doubtful")


def tilted(sizes, spacing=0.7, seed=0):
    """Draw from N(0, 1) tilted by exp(t z), which is N(t, 1), with ln c = t² / 2."""
    tilts = spacing * (np.arange(len(sizes)) - len(sizes) // 2)
    rng = np.random.default_rng(seed)
    source = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    z = tilts[source] + rng.normal(size=len(source))
    return z, np.outer(z, tilts), source


def windows(bounds, sizes, seed=0):
    """Draw from a uniform population, inside each window."""
    bounds, source = np.array(bounds), np.repeat(np.arange(len(sizes)), sizes)
    z = np.random.default_rng(seed).uniform(*bounds[source].T)
    return z, (bounds[:, 0] <= z[:, None]) & (z[:, None] <= bounds[:, 1]), source


def equation_error(log_bias, result):
    credited = softmax(log_bias + np.log(result.sizes) - result.log_normalizers, axis=1).sum(axis=0)
    return np.abs(credited / result.sizes - 1).max()


@pytest.mark.parametrize("sizes", [[300, 100, 200, 50], [9000, 3000, 500]])
@pytest.mark.parametrize("log", [False, True])
def test_matches_pymbar(sizes, log):
    pymbar = pytest.importorskip("pymbar")
    z, log_bias, source = tilted(sizes)
    result = debias(log_bias if log else np.exp(log_bias), source, log)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        peer = pymbar.MBAR(np.vstack([-log_bias.T, np.zeros(len(z))]), [*sizes, 0])
        means, overlap = peer.compute_expectations(z), peer.compute_overlap()["matrix"]
    assert_allclose(result.weights, peer.weights()[:, -1], rtol=1e-8)
    assert_allclose(result.log_normalizers, peer.f_k[-1] - peer.f_k[:-1], atol=1e-8)
    assert_allclose(result.overlap, overlap[:-1, :-1], atol=1e-8)
    assert_allclose(result.effective_sample_size, peer.compute_effective_sample_number()[-1])
    estimate, error = result.mean(z)
    assert_allclose(estimate, means["mu"][-1], atol=1e-8)
    # pymbar takes the variances within samples from the model, and we from their rows.
    assert_allclose(error, means["sigma"][-1], rtol=0.1)


@tolerate_doubt
@pytest.mark.parametrize("seed", range(4))
def test_matches_cvxpy_with_zeros(seed):
    rng = np.random.default_rng(seed)
    source = np.arange(60) % 3
    bias = rng.exponential(size=(60, 3)) * (rng.random((60, 3)) < 0.5)
    bias[np.arange(60), source] += 0.1
    assert_allclose(debias(bias, source).weights, vardi_reference(bias, source), rtol=1e-4)


def test_two_windows_have_a_closed_form():
    _, bias, source = windows([(0, 0.6), (0.4, 1)], [300, 700])
    shared = [bias[source == k].all(axis=1).mean() for k in (0, 1)]
    result = debias(bias, source)
    assert_allclose(result.normalizers[0] / result.normalizers[1], shared[1] / shared[0])
    assert_allclose(result.normalizers, result.weights @ bias)
    assert_allclose([result.weights.sum(), *result.overlap.sum(axis=1)], 1)


def test_one_sample():
    z = np.random.default_rng(0).gamma(4, size=200)
    for result in debias(z), debias(z[:, None], np.zeros(200)), debias(np.log(z), log=True):
        assert_allclose(result.mean(z)[0], 1 / np.mean(1 / z))
    assert_allclose(debias(np.ones(200)).mean(z), [z.mean(), z.std(ddof=1) / np.sqrt(200)])
    assert_array_equal(debias([3.0]).weights, [1])


@pytest.mark.parametrize("design", ["windows", "tilts"])
def test_intervals_cover(design):
    def scores(seed):
        if design == "windows":
            z, bias, source = windows([(0, 0.5), (0.3, 0.8), (0.6, 1)], [150, 400, 200], seed)
            result, values, truth = debias(bias, source), np.c_[z, z > 0.7], [0.5, 0.3]
        else:
            z, log_bias, source = tilted([200, 100, 400], 1.5, seed)
            result, values, truth = debias(log_bias, source, True), np.c_[z, z**2], [0, 1]
        estimate, error = result.mean(values)
        return (estimate - truth) / error

    z_scores = np.array([scores(seed) for seed in range(600)])
    # Three standard deviations of each figure, over 600 draws.
    assert_allclose(np.mean(np.abs(z_scores) < 1.96, axis=0), 0.95, atol=0.027)
    assert_allclose(z_scores.std(axis=0), 1, atol=0.087)


@pytest.mark.parametrize("sizes", [[200] * 4, [4000] * 4])
def test_column_scales_do_not_matter(sizes):
    z, log_bias, source = tilted(sizes)
    expected = debias(log_bias, source, log=True)
    for offsets, log in ([0, 5000, -7000, 900], True), ([-650, 650, 0, 300], False):
        moved = log_bias + offsets
        result = debias(moved if log else np.exp(moved), source, log)
        assert_allclose(result.weights, expected.weights, rtol=1e-8)
        assert_allclose(result.log_normalizers - offsets, expected.log_normalizers, atol=1e-8)
        assert_allclose(result.mean(z), expected.mean(z), rtol=1e-6)
        assert not np.isnan(result.normalizers).any()


@tolerate_doubt
def test_normalisers_that_span_thousands():
    _, log_bias, source = tilted([200] * 81, spacing=1.5)
    result = debias(log_bias, source, log=True)
    truth = (1.5 * np.arange(-40, 41)) ** 2 / 2
    error = np.abs(result.log_normalizers - truth).max()
    assert truth.max() > 1000 and error < 2 and result.n_iter < 10


@tolerate_doubt
@pytest.mark.parametrize("seed", range(24))
def test_hard_problems_solve_the_equations(seed):
    rng = np.random.default_rng(seed)
    sizes = (10 ** rng.uniform(0, 2.5, size=rng.integers(2, 30))).astype(int)
    _, log_bias, source = tilted(sizes, 10 ** rng.uniform(-1, 1), seed)
    if seed % 3 == 0:  # no model behind them at all
        log_bias = 1000 * rng.normal(size=log_bias.shape)
    log_bias += 3000 * rng.normal(size=(len(source), 1)) + 3000 * rng.normal(size=len(sizes))
    result = debias(log_bias, source, log=True)
    assert result.converged and equation_error(log_bias, result) < 1e-9
    assert_allclose(result.weights.sum(), 1)


@tolerate_doubt
def test_a_link_or_a_sample_that_the_pilot_misses():
    _, bias, source = windows([(0, 1), (2, 3)], [20_000, 20_000])
    bias[[7, 30_001]] = True
    assert_allclose(debias(bias, source).weights[source == 0].sum(), 0.5)
    _, log_bias, source = tilted([30_000, 1])
    assert equation_error(log_bias, debias(log_bias, source, log=True)) < 1e-9


def test_containers_agree_and_are_left_unchanged():
    _, bias, source = windows([(0, 0.6), (0.4, 1)], [300, 700])
    expected, names = debias(bias, source).weights, np.array(["young", "old"])
    frozen = bias.astype(float)
    frozen.setflags(write=False)
    state = np.random.get_state()[1].copy()
    for arguments in [
        (bias.tolist(), source.tolist()),
        (frozen, source.astype(float)),
        (np.asfortranarray(bias, np.float32), source.astype(np.uint8)),
        (bias.astype(int), source.astype(bool)),
        (sparse.csr_array(frozen), source),
        (pd.DataFrame(bias, columns=names), names[source]),
        (pd.DataFrame(bias, columns=names), pd.Series(names[source], dtype="category")),
        (pd.DataFrame(bias, columns=names), source),
        (pd.DataFrame(bias, columns=[2020, 2010]), 2020 - 10 * source),
        (pd.DataFrame(bias, columns=[1, 0]), 1 - source),
    ]:
        assert_allclose(debias(*arguments).weights, expected)
    assert_allclose(debias(bias, names[source], samples=names).weights, expected)
    assert_array_equal(np.random.get_state()[1], state)


def test_result_pickles():
    z, log_bias, source = tilted([100, 100])
    result = debias(log_bias, source, log=True)
    assert pickle.loads(pickle.dumps(result)).mean(z) == result.mean(z)


@pytest.mark.parametrize("log", [False, True])
def test_memory(log, tmp_path):
    z, log_bias, source = tilted([3000] * 30, 0.2)
    bias = (log_bias if log else np.exp(log_bias)).astype(np.float32)
    np.save(tmp_path / "bias.npy", bias)
    mapped, bias = np.load(tmp_path / "bias.npy", mmap_mode="r"), bias.astype(float)
    assert peak_bytes(lambda: debias(bias, source, log)) < (log + 0.5) * bias.nbytes
    assert peak_bytes(lambda: debias(mapped, source, log)) < 0.5 * bias.nbytes
    result, expected = debias(mapped, source, log), debias(bias, source, log)
    assert_allclose(result.weights, expected.weights, rtol=1e-9)
    assert_allclose(result.mean(z), expected.mean(z), rtol=1e-7)


def test_separated_groups_are_named():
    _, bias, source = windows([(0, 2), (5, 6), (1, 3)], [50] * 3)
    with pytest.raises(ValueError, match=r"strongly connected.*\['a', 'c'\] and \['b'\]"):
        debias(pd.DataFrame(bias, columns=list("abc")), source)
    with pytest.raises(ValueError, match=r"\[0\] and \[1\]"):  # an arrow one way only
        debias([[1, 0], [1, 1], [0, 1], [0, 1]], [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("value", "log", "message"),
    [
        (-1, False, "bias is -1 in row 60000, for sample 1.*log=True"),
        (np.nan, False, "bias is nan in row 60000"),
        (np.inf, False, "bias is inf in row 60000"),
        (0, False, "Row 60000 has zero bias under its own source, 1"),
        (np.nan, True, "bias is nan in row 60000"),
        (np.inf, True, "bias is inf in row 60000"),
        (-np.inf, True, "Row 60000 has zero bias under its own source, 1"),
    ],
)
def test_bad_entries_are_located(value, log, message):
    bias = np.ones((70_000, 2))
    bias[60_000, 1] = value
    with pytest.raises(ValueError, match=message):
        debias(bias, np.repeat([0, 1], 35_000), log)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": None}, "source is missing"),
        ({"source": [0, 1]}, "source has shape"),
        ({"source": [0, 1, 2]}, "source contains 2"),
        ({"source": [0, 1, -1]}, "source contains -1"),
        ({"source": [0, 1, np.nan]}, "source contains nan"),
        ({"source": ["a", "b", "a"]}, "source contains 'a'"),
        ({"source": [0, 0, 0]}, r"no row of the samples \[1\]"),
        ({"bias": np.ones((3, 2, 1))}, "bias has shape"),
        ({"bias": np.ones((0, 2))}, "bias has shape"),
        ({"bias": 1.0}, "bias has shape"),
        ({"samples": ["a", "a"]}, "its own name"),
        ({"samples": ["a"]}, "its own name"),
        ({"tol": 0}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"log": "yes"}, "log"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        debias(**{"bias": np.ones((3, 2)), "source": [0, 1, 1], **change})


@pytest.mark.parametrize("values", [[1, 2], [1, np.nan, 2], [np.inf, -np.inf, 0]])
def test_bad_values(values):
    with pytest.raises(ValueError, match="values"):
        debias([1, 2, 3]).mean(values)


def test_weak_overlap_warns_with_the_figure():
    _, bias, source = windows([(0, 1), (2, 3)], [500, 500])
    bias[[0, 1, 998, 999]] = True
    with pytest.warns(UserWarning, match="samples 0 and 1 has a standard error of 1,"):
        debias(bias, source)


def test_overlap_in_name_only_gives_an_infinite_error():
    z, log_bias, source = tilted([200, 200], spacing=30)
    with pytest.warns(UserWarning, match="overlap weakly"):
        result = debias(log_bias, source, log=True)
    assert result.mean(z)[1] == np.inf


def test_tiny_effective_sample_size_warns_with_the_figure():
    with pytest.warns(UserWarning, match="only 2.0 of 1,000 rows"):
        debias(np.r_[1e-9, 1e-9, np.ones(998)])


def test_running_out_of_iterations_warns(capsys):
    _, log_bias, source = tilted([100] * 4)
    with pytest.warns(ConvergenceWarning, match="after 1 iterations"):
        result = debias(log_bias, source, log=True, max_iter=1, verbose=True)
    assert not result.converged and "Vardi" in capsys.readouterr().err
    assert_allclose(result.certificate, equation_error(log_bias, result))
    assert_allclose(result.weights.sum(), 1)


@pytest.mark.parametrize(("unit", "origin"), [(1e-200, 0), (1e200, 0), (1, 1e8), (0, 0)])
def test_means_in_any_units(unit, origin):
    z, log_bias, source = tilted([200, 100])
    result = debias(log_bias, source, log=True)
    estimate, error = result.mean(z)
    expected = unit * estimate + origin, unit * error
    assert_allclose(result.mean(unit * z + origin), expected, rtol=1e-6)


def test_one_row_gives_no_error_bar():
    assert debias([2.0]).mean([3.0]) == (3, np.inf)


def test_a_mask_or_a_missing_cell_is_refused():
    hidden = np.ma.masked_equal([1, 2, -999], -999)
    gaps = [hidden, pd.Series([1, 2, None], dtype="Int64"), pd.Series([1, 2, pd.NA], dtype=object)]
    for gap in gaps:
        with pytest.raises(ValueError, match="missing"):
            debias([1, 2, 3]).mean(gap)
        with pytest.raises(ValueError, match=r"row 2.*missing"):
            debias(gap)
    for source in np.ma.array([0, 1, 1], mask=[0, 0, 1]), pd.array([0, 1, None]):
        with pytest.raises(ValueError, match="source contains"):
            debias(np.ones((3, 2)), source)
    assert debias(np.ma.array([1, 2, 2])).mean(np.ma.array([0, 4, 4]))[0] == 2


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_other_tables_keep_their_names(library):
    library = pytest.importorskip(library)
    table = getattr(library, "DataFrame", None) or library.table
    z, bias, source = windows([(0, 0.6), (0.4, 1)], [300, 700])
    rows = table({"z": z, "high": z > 0.5, "source": np.array(["b", "a"])[source]})
    result = debias(table({"b": bias[:, 0], "a": 1.0 * bias[:, 1]}), rows["source"])
    expected = debias(bias, source)
    assert result.samples == ("b", "a")
    assert_allclose(result.mean(rows["z"]), expected.mean(z))
    assert_allclose(result.mean(rows.select(["z", "high"])), expected.mean(np.c_[z, z > 0.5]))
    with pytest.raises(ValueError, match="missing"):
        debias([1, 2]).mean(table({"z": [True, None]})["z"])
