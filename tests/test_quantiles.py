"""KernelQuantileRegressor, against scikit-learn's linear program and known quantiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.datasets import make_friedman1
from sklearn.linear_model import QuantileRegressor
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelthesis import KernelQuantileRegressor

rng = np.random.default_rng(0)
X = rng.uniform(0, 3, (200, 1))
y = np.sin(2 * X[:, 0]) + (0.1 + 0.1 * X[:, 0]) * rng.normal(size=200)
GRID = np.linspace(0.2, 2.8, 30)[:, None]


@parametrize_with_checks([KernelQuantileRegressor(quantiles=0.5, alpha=0.1)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("level", [0.13, 0.77])
def test_a_linear_kernel_gives_linear_quantile_regression(level):
    ours = KernelQuantileRegressor(quantiles=level, kernel="linear", alpha=1e-3, tol=1e-10)
    theirs = QuantileRegressor(quantile=level, alpha=0).fit(X, y)
    assert_allclose(ours.fit(X, y).predict(GRID), theirs.predict(GRID), atol=1e-4)


@pytest.mark.parametrize("landmarks", [None, 25])
def test_tuning_finds_the_true_quantiles(landmarks):
    model = KernelQuantileRegressor(landmarks=landmarks, random_state=0).fit(X, y)
    levels = [0.1, 0.3, 0.5, 0.9]
    truth = np.sin(2 * GRID) + (0.1 + 0.1 * GRID) * norm.ppf(levels)
    assert np.abs(model.predict(GRID, levels) - truth).mean() < 0.08 and model.dual_gap_ <= 1e-6


def test_curves_never_cross_even_when_overfitted_or_far_away():
    model = KernelQuantileRegressor(quantiles=[0.6, 0.4, 0.5], alpha=1e-3).fit(X[:40], y[:40])
    far, levels = np.linspace(-10, 13, 500)[:, None], np.linspace(0.001, 0.999, 41)
    one_by_one = np.column_stack([model.predict(far, level) for level in levels])
    assert (np.diff(one_by_one) >= 0).all()
    assert_allclose(model.predict(far), model.predict(far, [0.4, 0.5, 0.6])[:, [2, 0, 1]])


def test_every_row_as_a_landmark_and_weights_as_repeats():
    counts, options = np.arange(40) % 3 + 1, {"alpha": 0.3, "tol": 1e-11}
    rows = np.repeat(np.arange(40), counts)
    wanted = KernelQuantileRegressor(**options).fit(X[rows], y[rows]).predict(GRID)
    for landmarks in None, 40:
        model = KernelQuantileRegressor(landmarks=landmarks, **options)
        assert_allclose(model.fit(X[:40], y[:40], counts).predict(GRID), wanted, atol=1e-4)


@pytest.mark.parametrize("quantiles", [0, 1, [], [[0.5]], [10, 90], np.nan])
def test_impossible_levels_are_named(quantiles):
    with pytest.raises(ValueError, match="quantiles"):
        KernelQuantileRegressor(quantiles=quantiles).fit(X, y)


def test_a_small_penalty_is_certified_though_most_cells_start_free():
    inputs, outputs = map(scale, make_friedman1(400, noise=1, random_state=0))
    model = KernelQuantileRegressor(quantiles=(np.arange(7) + 0.5) / 7, alpha=0.01)
    assert model.fit(inputs, outputs).dual_gap_ <= 1e-6
