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


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("alpha", [0.001, 0.03, 1.0])
def test_nineteen_levels_on_500_rows_are_certified(alpha):
    inputs, outputs = map(scale, make_friedman1(500, noise=1, random_state=0))
    levels = np.arange(1, 20) / 20
    model = KernelQuantileRegressor(quantiles=levels, alpha=alpha).fit(inputs[:, :3], outputs)
    # The gap again, from the fitted attributes alone.
    W = alpha * model.dual_coef_
    h = model.kernel_(inputs[:, :3]) @ model.dual_coef_ @ model.operator_.A
    R = outputs[:, None] - h - model.intercept_
    pinball = np.maximum(levels * R, (levels - 1) * R).sum()
    assert (np.abs(W - levels + 0.5) <= 0.5 + 1e-12).all() and np.abs(W.sum(axis=0)).max() < 1e-9
    assert pinball - (W * R).sum() <= 1e-6 * (pinball + (W * h).sum() / 2)


def test_a_band_from_a_small_wide_table_covers_new_rows():
    covered = []
    for seed in range(4):
        draws = np.random.default_rng(seed)
        inputs = draws.normal(size=(2060, 8))
        outputs = inputs[:, 0] + np.sin(2 * inputs[:, 1]) + 0.5 * draws.normal(size=2060)
        model = KernelQuantileRegressor().fit(inputs[:60], outputs[:60])
        lower, _, upper = model.predict(inputs[60:]).T
        covered.append(np.mean((lower <= outputs[60:]) & (outputs[60:] <= upper)))
    assert 0.76 <= np.mean(covered) <= 0.86


@pytest.mark.parametrize("alpha", [None, 1.0])
def test_levels_that_were_not_fitted_follow_skewed_noise(alpha):
    draws = np.random.default_rng(0)
    x = draws.uniform(0, 5, 20_800)
    outputs = x + (0.2 + 0.3 * x) * draws.exponential(size=len(x))
    model = KernelQuantileRegressor(kernel="linear", alpha=alpha).fit(x[:800, None], outputs[:800])
    levels = [0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99]
    below = (outputs[800:, None] <= model.predict(x[800:, None], levels)).mean(axis=0)
    assert_allclose(below, levels, atol=0.03)


def test_counts_that_pile_up_at_zero_get_no_negative_quantile():
    counts = np.random.default_rng(0).poisson(np.exp(2 * X[:80, 0] - 4))
    model = KernelQuantileRegressor().fit(X[:80], counts)
    assert model.predict(GRID, [0.001, 0.1, 0.5]).min() == 0 < model.predict(GRID, 0.9).max()


def test_a_constant_output_is_predicted_at_every_level():
    model = KernelQuantileRegressor().fit(X[:20], np.full(20, 3.0))
    assert_allclose(model.predict(GRID, [0.001, 0.3, 0.999]), 3)
