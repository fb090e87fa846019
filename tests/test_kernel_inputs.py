"""What a container means survives its way to a kernel."""

import pickle
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context

from kernelthesis import OVKRegressor
from kernelthesis._core.rows import as_numbers, as_rows, as_vectors
from kernelthesis.kernels import (
    Gaussian,
    Integral,
    Laplacian,
    Linear,
    Matern,
    Precomputed,
    Spectrum,
    Tanimoto,
    as_kernel,
)

rng = np.random.default_rng(0)
HIDDEN = np.ma.masked_equal([[1, 2], [-999, 4], [5, 6]], -999)
WITH_A_GAP = [
    HIDDEN,
    list(HIDDEN),
    pd.DataFrame({"a": pd.array([1, None, 5]), "b": [2, 4, 6]}),
    pd.DataFrame({"a": [1, pd.NA, 5], "b": [2, 4, 6]}),
    pd.DataFrame({"a": pd.array([1, None, 5], dtype="int64[pyarrow]"), "b": [2, 4, 6]}),
    pl.DataFrame({"a": [1, None, 5], "b": [2, 4, 6]}),
    pa.table({"a": [1, None, 5], "b": [2, 4, 6]}),
]
DAYS = np.datetime64("2020-01-01") + np.array([0, 1, 3, 7, 8, 12])
SECONDS = DAYS.astype("datetime64[s]").astype(float)


@pytest.mark.parametrize("data", WITH_A_GAP, ids=lambda data: type(data).__module__)
def test_a_missing_cell_is_nan_or_refused(data):
    assert_array_equal(np.isnan(np.asarray(as_numbers(data))), HIDDEN.mask)
    with pytest.raises(ValueError, match="NaN"):
        Linear()(data)
    with pytest.raises(ValueError, match=r"(?i)row 1"):
        as_rows(data)
    with pytest.raises(ValueError, match="NaN"):
        OVKRegressor().fit(data, [1, 2, 3])


@pytest.mark.parametrize(
    "items",
    [
        np.ma.masked_array(["a", "b"], [False, True]),
        pd.Series(["a", pd.NA], dtype="string"),
        pd.Series([True, pd.NA], dtype="boolean"),
        pd.to_datetime(pd.Series(["2020-01-01", None])),
        pl.Series(["a", None]),
        pa.array(["a", None]),
    ],
)
def test_a_missing_object_is_refused_by_its_row(items):
    with pytest.raises(ValueError, match=r"y is missing .* row 1"):
        as_rows(items, "y")


def dated(unit):
    times, x = DAYS.astype(f"datetime64[{unit}]"), np.arange(6.0)
    frame = pd.DataFrame({"t": times, "x": x})
    yield frame
    yield frame.assign(t=frame["t"].dt.tz_localize("Asia/Tokyo"))  # read by its local clock
    yield frame.assign(t=[date.fromisoformat(str(day)) for day in DAYS])
    yield frame.assign(t=[timedelta(seconds=value) for value in SECONDS])
    yield pl.DataFrame({"t": times, "x": x})
    yield pa.table({"t": times, "x": x})


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_a_date_means_the_same_in_every_unit(unit):
    expected, times = np.c_[SECONDS, np.arange(6)], DAYS.astype(f"datetime64[{unit}]")
    for frame in dated(unit):
        assert_array_equal(Linear()(frame, np.eye(2)), expected)
    assert as_rows(times).tolist() == as_rows(DAYS).tolist()
    model = OVKRegressor().fit(DAYS[:, None], np.arange(6))
    assert_array_equal(model.predict(times[:, None]), model.predict(DAYS[:, None]))
    with pytest.raises(ValueError, match="not a date"):
        model.predict(SECONDS[:, None])


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_a_callable_gets_the_type_that_it_was_given(container, dtype):
    def shared_bits(A, B):
        assert A.dtype == B.dtype == dtype
        return (A[:, None] & B).sum(axis=2)

    X, y = (rng.random((20, 9)) < 0.4).astype(dtype), rng.normal(size=20)
    predicted = OVKRegressor(kernel=shared_bits).fit(container(X), y).predict(container(X))
    assert_allclose(predicted, OVKRegressor(kernel="linear").fit(X, y).predict(X))


def test_a_callable_gets_reordered_columns_in_their_training_order():
    def same(A, B):
        return [[float(a[0] == b[0]) + a[1] * b[1] for b in B] for a in A]

    X = pd.DataFrame({"town": list("abab"), "size": [1.0, 2, 3, 4]})
    model = OVKRegressor(kernel=same).fit(X, [1, 2, 3, 5])
    assert_array_equal(model.predict(X[["size", "town"]]), model.predict(X))


@pytest.mark.parametrize("kernel", [Laplacian(0.1), Tanimoto(min_max=True)], ids=repr)
def test_sparse_matrices_with_wide_indices(kernel):
    X = sparse.csr_array(rng.integers(1, 9, (20, 90)) * (rng.random((20, 90)) < 0.03))
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    assert_allclose(kernel(X, X[:5]), kernel(X.toarray())[:, :5])


@pytest.mark.parametrize("kernel", [Gaussian(0.1), Matern(0.5, np.full(90, 0.1))], ids=type)
def test_unix_times_in_a_sparse_matrix_keep_their_digits(kernel):
    X = rng.normal(size=(30, 90)) * (rng.random((30, 90)) < 0.02)
    X[3:, 7], X[:9, 8] = 1.7e9 + np.arange(27) / 3, 1e8 + np.arange(9)
    X[-1] = X[-2]
    assert sparse.issparse(as_vectors(sparse.csr_array(X)))
    squares = 0.1 * ((X[:, None] - X) ** 2).sum(axis=2)
    exact = np.exp(-squares if isinstance(kernel, Gaussian) else -np.sqrt(squares))
    assert_allclose(kernel(sparse.csr_array(X)), exact, atol=1e-12)
    assert_allclose(kernel(X, sparse.csr_array(X)), exact, atol=1e-12)


def test_scikit_learns_output_setting_does_not_reach_a_kernel():
    with config_context(transform_output="pandas"):
        assert Spectrum(2)(["abc"], ["bcd"]) == 1
        assert Tanimoto()([{1, 2}], [{2}]) == 0.5


def test_kernels_saved_without_todays_options_work_as_they_did():
    def saved(kernel, *lacking):
        for name in lacking:
            delattr(kernel, name)
        return pickle.loads(pickle.dumps(kernel))

    assert_array_equal(saved(Spectrum(3), "_keeps_short")(["a", "b"]), np.zeros((2, 2)))
    assert saved(Tanimoto(), "min_max")([[1, 2]], [[2, 2]]) == 6 / 7
    assert saved(Integral(Linear()), "irregular")([[1, 3]]) == 5


@pytest.mark.parametrize("style", ["%.6f", "%.4f", "%g"])
@pytest.mark.parametrize("scale", [1, 300])
def test_a_gram_matrix_saved_as_text_is_accepted(style, scale):
    X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    K = scale * Gaussian(0.1)(X)
    saved = np.char.mod(style, K).astype(float)
    assert np.linalg.eigvalsh(saved)[0] < -1e-6
    repaired = Precomputed(saved)(range(60))
    assert np.linalg.norm(repaired - K) <= np.linalg.norm(saved - K)
    assert np.linalg.eigvalsh(repaired)[0] > -1e-12 * scale
    model = OVKRegressor(kernel="precomputed", loss="huber", alpha=scale)
    assert_allclose(model.fit(saved, y).predict(saved), model.fit(K, y).predict(K), atol=2e-3)
    with pytest.raises(ValueError, match="not positive semidefinite"):
        Precomputed(np.char.mod(style, K - 0.01 * scale * np.eye(60)).astype(float))(range(60))


def test_a_masked_gram_matrix_is_refused():
    with pytest.raises(ValueError, match="masked"):
        as_kernel(lambda A, B: np.ma.masked_equal(np.eye(2), 0))([[1], [2]])


def test_integral_takes_gaps_and_own_grids():
    grid, whole = np.array([0.0, 1, 3, 4]), rng.normal(size=(8, 1)) * [0, 1, 3, 4]
    gaps = whole.copy()
    gaps[::2, 1], gaps[1::2, 2] = np.nan, np.nan
    pairs = [(grid[np.isfinite(x)][::-1], x[np.isfinite(x)][::-1]) for x in gaps]
    y, kernel = rng.normal(size=8), Integral("matern", grid, irregular=True)
    expected = OVKRegressor(kernel=0.25 * Integral("matern", grid)).fit(whole, y).predict(whole)
    for X in (whole, gaps, np.ma.masked_invalid(gaps), pairs):
        assert_allclose(OVKRegressor(kernel=kernel).fit(X, y).predict(X), expected)
    free = OVKRegressor(kernel=Integral("matern", irregular=True)).fit(pairs, y)
    assert_allclose(free.predict(pairs), expected)
    with pytest.raises(ValueError, match=r"row 1 of X .* no observed value"):
        free.predict([pairs[0], ([1, 2], [np.nan, np.nan])])
