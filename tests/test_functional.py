"""FunctionalRegressor, against cvxpy on the grid, scikit-learn and known curves."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from kernelthesis import FunctionalRegressor, losses
from kernelthesis.benchmarks.measure import peak_bytes
from kernelthesis.duality.functional import spline_functions
from kernelthesis.kernels import Gaussian, Integral, Spectrum
from kernelthesis.reference import functional_reference

RBF, BASES = Gaussian(gamma=0.5), ["spline", "fourier", "pca"]
LOSSES = [
    losses.Squared(),
    losses.Huber(0.2),
    losses.EpsilonRidge(0.2),
    losses.EpsilonSVR(0.2),
    losses.Power(1.5),
]


def draw(n=12, n_points=17, seed=0):
    rng = np.random.default_rng(seed)
    grid = 3 + 5 * np.linspace(0, 1, n_points) ** 1.6
    X = rng.normal(size=(n, 2))
    Y = np.sin(grid + X[:, :1]) + np.tanh(X[:, 1:]) * grid / 8
    return X, Y + 0.2 * rng.normal(size=Y.shape), grid


def waves(grid, n_frequencies):
    angle, rows = 2 * np.pi * (grid - grid[0]) / np.ptp(grid), [np.ones(len(grid))]
    for j in range(1, n_frequencies + 1):
        rows += [2**0.5 * wave(j * angle) / (1 + j) for wave in (np.cos, np.sin)]
    return np.array(rows)


def quadrature(grid):
    return np.trapezoid(np.eye(len(grid)), grid) / np.ptp(grid)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize(("basis", "n_points"), [("fourier", 20), ("fourier", 4), ("pca", 10)])
def test_agrees_with_the_reference(basis, n_points, loss, intercept):
    X, Y, grid = draw(n_points=n_points)
    s = np.append(np.linspace(0.5, 2, 10), [0, 0])
    functions = waves(grid, 2)
    if basis == "pca":
        root = np.sqrt(quadrature(grid))
        centred = Y - intercept * np.average(Y, axis=0, weights=s)
        _, singular, vectors = np.linalg.svd(np.sqrt(s)[:, None] * centred * root)
        functions = (singular / singular[0])[:5, None] * vectors[:5] / root
    _, expected = functional_reference(RBF(X), Y, grid, functions, loss, 0.5, s, intercept)
    model = FunctionalRegressor(kernel=RBF, loss=loss, alpha=0.5, grid=grid, basis=basis, n_basis=5)
    model.set_params(fit_intercept=intercept, tol=1e-10).fit(X, Y, s)
    assert_allclose(model.predict(X), expected, atol=1e-3)  # the reference's gap is 1e-8
    assert_allclose(model.predict(X), RBF(X) @ model.dual_coef_ + model.intercept_, atol=1e-12)


def test_ridge_is_one_kernel_ridge_for_each_frequency():
    X, Y, _ = draw(n_points=41)
    grid, expected = np.linspace(0, 1, 41), 0
    for function, j in zip(waves(grid, 2), [0, 1, 1, 2, 2], strict=True):
        psi, ridge = function * (1 + j), KernelRidge(kernel="rbf", gamma=0.5, alpha=(1 + j) ** 2)
        expected += np.outer(ridge.fit(X, Y @ (psi * quadrature(grid))).predict(X), psi)
    model = FunctionalRegressor(kernel=RBF, basis="fourier", n_basis=5, fit_intercept=False).fit(
        X, Y
    )
    assert_allclose(model.predict(X), expected, atol=1e-10)


def test_the_pca_basis_is_orthonormal_and_has_the_principal_variances():
    X, Y, grid = draw(n=30)
    model = FunctionalRegressor(grid=grid, basis="pca", n_basis=4).fit(X, Y)
    variances = PCA(4).fit(Y * np.sqrt(quadrature(grid))).explained_variance_
    assert_allclose(model.eigenvalues_, variances / variances[0])
    assert_allclose(model.basis_ * quadrature(grid) @ model.basis_.T, np.eye(4), atol=1e-12)


@pytest.mark.parametrize("basis", BASES)
def test_an_outlying_curve_hardly_matters_under_huber(basis):
    X, Y, grid = draw(n=80)
    model = FunctionalRegressor(loss="huber", alpha=0.3, grid=grid, basis=basis)
    clean, spoilt = model.fit(X, Y).score(X, Y), Y.copy()
    spoilt[5] = 1e9 * np.cos(7 * grid)
    assert model.fit(X, spoilt).score(X, Y) > clean - 0.02
    assert model.robust_weights_.argmin() == 5


def test_a_fourier_model_is_exact_between_uneven_samples():
    X, _, grid = draw(n_points=9)
    fine = np.linspace(3, 8, 50)
    model = FunctionalRegressor(kernel="linear", alpha=1e-9, grid=grid, basis="fourier", n_basis=5)
    model.set_params(fit_intercept=False).fit(X, X @ waves(grid, 2)[[1, 4]])
    assert_allclose(model.predict(X, grid=fine), X @ waves(fine, 2)[[1, 4]], atol=1e-7)


def test_a_pca_model_follows_curves_that_are_not_periodic():
    X, _, grid = draw(n_points=60)
    times = np.array([7.9, 3.0, 5.123, 8.0])  # in no order

    def truth(t):
        return X @ [t, np.sqrt(t)] + np.log(t)

    model = FunctionalRegressor(kernel="linear", alpha=1e-9, grid=grid, basis="pca")
    assert_allclose(model.fit(X, truth(grid)).predict(X, grid=times), truth(times), atol=1e-4)


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("n_points", [1, 2, 3, 60])
def test_the_training_grid_as_a_new_grid_changes_nothing(basis, n_points):
    X, Y, grid = draw(n_points=n_points)
    model = FunctionalRegressor(grid=grid, basis=basis).fit(X, Y)
    assert_allclose(model.predict(X, grid=grid), model.predict(X), atol=1e-9)
    assert_allclose(model.predict(X, grid=grid[0]), model.predict(X)[:, :1], atol=1e-9)


def test_a_gap_in_the_grid_is_bridged_calmly():
    X, _, _ = draw()
    grid = np.append(np.linspace(0, 0.3, 60), np.linspace(0.7, 1, 60))
    Y = X[:, :1] + np.random.default_rng(0).normal(size=(12, 120))
    predicted = FunctionalRegressor(grid=grid).fit(X, Y).predict(X, grid=np.linspace(0, 1, 99))
    assert np.abs(predicted).max() < np.abs(Y).max()


def test_denser_sampling_of_one_stretch_changes_neither_model_nor_score():
    X, _, _ = draw()
    even, results = np.linspace(0, 1, 201), []
    for grid in [even, np.union1d(even, np.linspace(0.0001, 0.2, 500))]:
        Y = np.sin(6 * grid * X[:, :1])
        model = FunctionalRegressor(loss="huber", grid=grid, n_basis=9).fit(X, Y)
        results.append([model.loss_.kappa, model.score(X, Y), *model.predict(X, even).ravel()])
    assert_allclose(*results, atol=2e-3)


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e8)])
def test_units_and_origins_do_not_matter(basis, scale, shift):
    X, Y, grid = draw()
    model = FunctionalRegressor(loss="huber", grid=grid, basis=basis, tol=1e-10)
    expected = model.fit(X, Y).predict(X, grid=[4.0, 6.5])
    model.set_params(grid=1e3 * grid + 1e9).fit(X, scale * Y + shift)
    predicted = model.predict(X, grid=[1e9 + 4e3, 1e9 + 6.5e3])
    assert_allclose((predicted - shift) / scale, expected, atol=1e-4)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("basis", BASES)
def test_weights_repeat_rows_in_any_order(basis, intercept):
    X, Y, grid = draw()
    Y[1] *= 30
    counts = np.arange(12) % 3
    model = FunctionalRegressor(loss="huber", grid=grid, basis=basis, n_basis=3, tol=1e-12)
    model.set_params(fit_intercept=intercept)
    repeated = clone(model).fit(X.repeat(counts, 0)[::-1], Y.repeat(counts, 0)[::-1])
    assert_allclose(model.fit(X, Y, counts).predict(X), repeated.predict(X), atol=1e-4)


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize(("n", "size"), [(1, 1), (8, 1), (8, 0)])
def test_equal_curves_are_returned(basis, loss, n, size):
    X, Y, _ = draw(n=n)
    Y = size * np.tile(Y[0], (n, 1))
    model = FunctionalRegressor(loss=loss, basis=basis).fit(X, Y)
    assert_allclose(model.predict(X + 1), Y, atol=1e-12)


def test_every_container_gives_the_same_answer():
    pd = pytest.importorskip("pandas")
    X, Y, grid = draw()
    X, Y = np.round(5 * X), np.round(5 * Y)
    for array in (X, Y, grid):
        array.setflags(write=False)
    model = FunctionalRegressor(loss="huber", grid=grid)
    expected = model.fit(X, Y).predict(X)
    for convert in [np.ndarray.tolist, np.float32, np.int8, sparse.csr_array, pd.DataFrame]:
        assert_allclose(model.fit(convert(X), convert(Y)).predict(convert(X)), expected, atol=1e-9)
    assert model.fit(X, Y[:, :17]).score(X, sparse.csr_array(Y)) == model.score(X, Y)
    assert FunctionalRegressor().fit(X, Y[:, 0]).predict(X).shape == (12,)


def test_inputs_may_be_curves_strings_or_a_gram_matrix():
    X, Y, grid = draw()
    words = ["ab" * i + "c" * (12 - i) for i in range(12)]
    for kernel, inputs in [(Integral(RBF, grid), Y[::-1]), (Spectrum(2), words), (RBF, X)]:
        direct = cross_val_score(FunctionalRegressor(kernel=kernel), inputs, Y, cv=3)
        on_gram = cross_val_score(
            FunctionalRegressor(kernel="precomputed"), kernel(inputs), Y, cv=3
        )
        assert_allclose(direct, on_gram)


def test_searches_and_pickles_in_a_pipeline():
    X, Y, grid = draw(n=30)
    search = GridSearchCV(FunctionalRegressor(loss="huber", grid=grid), {"loss__kappa": [1e-4, 1]})
    pipeline = make_pipeline(StandardScaler(), search).fit(X, Y)
    assert search.best_params_ == {"loss__kappa": 1}
    assert_allclose(pickle.loads(pickle.dumps(pipeline)).predict(X), pipeline.predict(X))


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("basis", ["spline", "pca"])
def test_landmarks_solve_the_problem_of_the_nystrom_kernel(basis, loss, intercept):
    X, Y, grid = draw(n=20)
    s, chosen, times = np.linspace(0.5, 2, 20), [0, 3, 4, 9, 15], [3.3, 7.0]
    cross = RBF(X, X[chosen])
    nystrom = cross @ np.linalg.solve(cross[chosen], cross.T)
    model = FunctionalRegressor(loss=loss, grid=grid, basis=basis, n_basis=5, tol=1e-10)
    model.set_params(fit_intercept=intercept)
    expected = clone(model).set_params(kernel="precomputed").fit(nystrom, Y, s)
    model.set_params(kernel=RBF, landmarks=chosen).fit(X, Y, s)
    assert model.dual_coef_.shape == (5, 17)
    assert_allclose(model.predict(X, times), expected.predict(nystrom, times), atol=1e-4)


def test_every_row_a_landmark_gives_the_dense_answer():
    X, Y, grid = draw()
    dense = FunctionalRegressor(loss="huber", grid=grid, tol=1e-10).fit(X, Y)
    model = clone(dense).set_params(landmarks=12, random_state=0).fit(X, Y)
    assert_allclose(model.predict(X), dense.predict(X), atol=1e-4)
    assert_allclose(model.robust_weights_, dense.robust_weights_, atol=1e-3)


@pytest.mark.parametrize("basis", BASES)
def test_landmarks_need_no_square_array(basis, tmp_path):
    X, Y, grid = draw(n=10_000)
    np.save(tmp_path / "X.npy", X)
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = FunctionalRegressor(loss="huber", grid=grid, basis=basis, landmarks=30, random_state=0)
    assert peak_bytes(lambda: model.fit(X, Y)) < 8 * 10_000**2 / 10
    assert model.score(X, Y) > 0.85


@pytest.mark.parametrize("gap", [np.nan, np.inf, None])
@pytest.mark.parametrize("side", ["X", "y"])
def test_a_curve_with_a_missing_value_is_named(side, gap):
    _, Y, _ = draw()
    data = {"X": Y.tolist(), "y": Y.tolist()}
    data[side][7][3] = gap
    with pytest.raises(ValueError, match=f"{side} has a missing value .* in curve 7, at point 3"):
        FunctionalRegressor().fit(**data)


def test_masked_and_short_curves_are_named():
    X, Y, _ = draw()
    with pytest.raises(ValueError, match="in curve 2, at point 5"):
        FunctionalRegressor().fit(X, np.ma.masked_equal(Y, Y[2, 5]))
    with pytest.raises(ValueError, match="16 points in curve 11"):
        FunctionalRegressor().fit(X, [*Y[:11], Y[11, 1:]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": np.arange(5)}, "one time for each point"),
        ({"grid": np.arange(17)[::-1]}, "must increase"),
        ({"grid": np.full(17, np.nan)}, "grid contains NaN"),
        ({"basis": "wavelet"}, "basis must be one of"),
        ({"n_basis": 0}, "n_basis"),
        ({"fit_intercept": "yes"}, "fit_intercept"),
        ({"loss": "max_margin"}, "IOKR"),
        ({"alpha": 0}, "alpha"),
    ],
)
def test_an_impossible_parameter_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        FunctionalRegressor(**options).fit(*draw()[:2])


def test_impossible_data_is_refused():
    X, Y, grid = draw()
    model = FunctionalRegressor(grid=grid).fit(X, Y)
    with pytest.raises(ValueError, match="training curves from 3 to 8"):
        model.predict(X, grid=[0.0, 1.0])
    with pytest.raises(ValueError, match="one list of times"):
        model.predict(X, grid=[[4.0]])
    with pytest.raises(ValueError, match="one output for each input"):
        model.fit(X, Y[1:])
    with pytest.raises(ValueError, match="curves have 12 points"):
        model.fit(X, Y.T)
    with pytest.raises(ValueError, match="Dask"):
        model.set_params(landmarks=5).fit(da.from_array(X), Y)


def test_running_out_of_iterations_warns():
    X, Y, _ = draw()
    with pytest.warns(ConvergenceWarning, match="gap"):
        model = FunctionalRegressor(loss="epsilon_svr", max_iter=1).fit(X, Y)
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("basis", BASES)
def test_check_estimator(basis):
    check_estimator(FunctionalRegressor(basis=basis), on_skip=None)


def test_series_of_curves_and_grids_of_dates():
    X, Y, _ = draw()
    days = np.arange(17) ** 2
    expected = FunctionalRegressor(grid=days).fit(X, Y).predict(X, grid=[1.5])
    model = FunctionalRegressor(grid=np.datetime64("2020-01-01") + days)
    X, Y = pd.Series(list(X)), pd.Series(list(Y))
    assert_allclose(model.fit(X, Y).predict(X, grid=pd.to_datetime(["2020-01-02 12:00"])), expected)
    with pytest.raises(ValueError, match="sample_weight"):
        model.score(X, Y, -np.ones(12))


def test_the_default_follows_a_ramp_to_both_ends():
    X, times = np.linspace(-1, 1, 60)[:, None], np.linspace(0, 1, 50)
    ends = FunctionalRegressor().fit(X, X * times).predict([[0.5]], grid=[0, 1])
    assert_allclose(ends, [[0, 0.5]], atol=0.02)


@pytest.mark.parametrize("basis", [*BASES, "samples"])
def test_a_long_gap_between_few_points_stays_in_range(basis):
    X, grid = np.linspace(0, 2, 20)[:, None], np.array([0, 0.1, 0.15, 1])
    model = FunctionalRegressor(kernel="linear", alpha=1e-4, grid=grid, basis=basis)
    for Y in (X * grid, X * [0, 1, 0.2, 1]):
        on_grid, between = model.fit(X, Y).predict(X), model.predict(X, np.linspace(0, 1, 101))
        assert on_grid.min() - 1e-9 <= between.min() and between.max() <= on_grid.max() + 1e-9
        if basis != "fourier":  # which must tie the two ends together
            assert -0.01 < between.min() and between.max() < 2.01


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_score_matches_columns_by_name(frame):
    X, Y, _ = draw()
    y = frame({f"t{j}": column for j, column in enumerate(Y.T)})
    model = FunctionalRegressor().fit(X, y)
    assert model.score(X, y[list(y.columns)[::-1]]) == model.score(X, Y)


@pytest.mark.parametrize("basis", ["spline", "fourier"])
def test_an_oversize_basis_is_refused_at_once(basis):
    with pytest.raises(ValueError, match=r"n_basis=1,000,000,000 needs .* GB"):
        FunctionalRegressor(basis=basis, n_basis=10**9).fit(*draw()[:2])


def test_too_many_curves_are_refused_before_their_basis_is_computed(monkeypatch):
    monkeypatch.delattr("kernelthesis.duality.functional.principal_basis")
    with pytest.raises(ValueError, match="landmarks"):
        FunctionalRegressor(basis="pca").fit(np.zeros((10**6, 1)), np.zeros((10**6, 2)))


def with_gaps(Y):
    Y = np.where(np.random.default_rng(1).random(Y.shape) < 0.3, np.nan, Y)
    Y[4], Y[2, 3] = np.nan, 30
    return Y


@pytest.mark.parametrize("landmarks", [None])
@pytest.mark.parametrize("basis", ["spline", "samples"])
@pytest.mark.parametrize("loss", [*LOSSES[:2], *map(losses.Cellwise, LOSSES[1:4])], ids=repr)
def test_gaps_and_cellwise_losses_agree_with_the_reference(loss, basis, landmarks):
    X, Y, grid = draw(n_points=8)
    Y, s = with_gaps(Y), np.linspace(0.5, 2, 12)
    functions = np.diag(quadrature(grid) ** -0.5)
    if basis == "spline":
        functions = spline_functions((grid - 3) / 5, 5)
    empty = np.isnan(Y).all(axis=1)  # a cone with nothing in it upsets the reference's solver
    data = RBF(X), np.where(empty[:, None], 0, Y), grid, functions
    _, expected = functional_reference(*data, loss, 0.5, s * ~empty, True)
    model = FunctionalRegressor(kernel=RBF, loss=loss, alpha=0.5, grid=grid, basis=basis, n_basis=5)
    model.set_params(missing="skip", landmarks=landmarks, tol=1e-9, max_iter=5000)
    difference = model.fit(X, np.ma.masked_invalid(Y), s).predict(X) - expected
    if basis == "spline":  # its mean curve is smoothed afterwards; see test_mean_curve.py
        difference -= difference.mean(axis=0)
    assert_allclose(difference, 0, atol=2e-3)
    by_cell = isinstance(loss, losses.Cellwise)
    assert model.robust_weights_.shape == (Y.shape if by_cell else (12,))


def test_score_counts_only_observed_points():
    X, Y, grid = draw(n=30)
    model = FunctionalRegressor(grid=grid, basis="pca", missing="skip").fit(X, Y := with_gaps(Y))
    errors = [
        np.nansum((Y - H) ** 2 * quadrature(grid)) for H in (model.predict(X), np.nanmean(Y, 0))
    ]
    assert_allclose(model.score(X, Y), 1 - errors[0] / errors[1])
    Y[:, 0] = np.nan
    with pytest.raises(ValueError, match=r"3\.0 of y is missing"):
        model.fit(X, Y)


def test_own_grids_that_share_their_times_are_gaps():
    X, Y, grid = draw()
    model = FunctionalRegressor(loss="huber", tol=1e-10)
    expected = clone(model).set_params(grid=grid).fit(X, Y).predict(X)
    assert_allclose(model.fit(X, Y, grids=[grid] * 12).predict(X), expected, atol=1e-6)
    seen = np.random.default_rng(0).random(Y.shape) < 0.7
    skip = clone(model).set_params(grid=grid, missing="skip")
    skip.fit(X, np.where(seen, Y, np.nan), 1 / (seen @ quadrature(grid)))
    pairs = [(grid[kept][::-1], y[kept][::-1]) for y, kept in zip(Y, seen, strict=True)]
    assert_allclose(model.fit(X, pairs).predict(X), skip.predict(X), atol=1e-4)


def test_curves_at_unshared_dates_are_pooled():
    rng, day = np.random.default_rng(0), np.timedelta64(86400, "s")
    X, start = rng.uniform(1, 2, (60, 1)), np.datetime64("2024-01-01")
    days = [rng.uniform(0, 10, rng.integers(1, 15)) for _ in X]
    y, dates = (
        [x * np.sin(t / 2) for x, t in zip(X, days, strict=True)],
        [start + t * day for t in days],
    )
    model = FunctionalRegressor(kernel="linear", alpha=1e-3).fit(X, y, grids=dates)
    asked = np.array([1, 4.5, 9])
    assert_allclose(
        model.predict([[1.2]], start + asked * day), [1.2 * np.sin(asked / 2)], atol=0.03
    )
    assert model.score(X, y, grids=dates) > 0.97
    assert cross_val_score(model, X, list(zip(dates, y, strict=True)), cv=2).min() > 0.9


@pytest.mark.parametrize(
    ("y", "grids", "message"),
    [
        ([[1, 2], [1, 2, 3]], [[0, 1], [0, 1]], "curve 1 of y has values of shape"),
        ([[1, 2], [1, 2]], [0, 1], "one list of times for each of the 2 curves"),
        ([[1, 2], [1, np.nan]], [[0, 1], [0, 1]], 'curve 1; set missing="skip"'),
        ([[1, 2], [1, 2]], [[0, 1], [0, np.nan]], "times of curve 1"),
        ([[1, 2], [1, 2, 3]], None, "pass grids"),
    ],
)
def test_impossible_grids_are_named(y, grids, message):
    with pytest.raises(ValueError, match=message):
        FunctionalRegressor().fit([[0], [1]], y, grids=grids)
