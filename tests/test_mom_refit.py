"""The robust refit, its standard errors, kernels, and the warnings of every learner."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_moons
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelthesis import MoMClassifier, MoMMetricLearner, MoMRanker, MoMRegressor
from kernelthesis.experiments.intervals import coefficient_coverage
from kernelthesis.kernels import Gaussian
from kernelthesis.plots import plot_outlier_map


def linear(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X, coef = rng.normal(size=(n, d)), rng.normal(size=d)
    return X, X @ coef + rng.normal(size=n), coef


def fit(X, y, sample_weight=None, **options):
    return MoMRegressor(**{"random_state": 0} | options).fit(X, y, sample_weight)


@pytest.mark.parametrize(("seed", "n_blocks"), [(0, None), (1, None), (2, 3), (3, 21)])
def test_stack_loss_agrees_with_lmrob_for_any_seed_and_blocks(seed, n_blocks):
    data = pytest.importorskip("statsmodels.datasets.stackloss").load_pandas()
    model = fit(data.exog, data.endog, random_state=seed, n_blocks=n_blocks)
    lmrob = [-41.52462, 0.938845, 0.579553, -0.112922]  # robustbase 0.99-7, by default
    assert_allclose([model.intercept_, *model.coef_], lmrob, rtol=1e-4)
    assert np.flatnonzero(model.outliers_).tolist() == [20]


def test_a_short_table_with_hidden_leverage_points_does_not_depend_on_the_seed():
    X, y, coef = linear(24, 4)
    X[:4], y[:4] = 3 + 0.1 * X[:4], 3 * coef.sum() - 25
    fits = [fit(X, y, random_state=seed) for seed in range(4)]
    assert_allclose([model.coef_ for model in fits], [fits[0].coef_] * 4, atol=1e-5)
    assert np.flatnonzero(fits[0].outliers_).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("kind", ["far", "tight", "one column", "wrong unit"])
def test_three_tenths_of_leverage_points(kind):
    X, y, coef = linear(1000, 5)
    if kind == "far":
        X[:300], y[:300] = X[:300] + 30, -1000
    elif kind == "tight":
        X[:300], y[:300] = 5 + 0.1 * X[:300], 5 * coef.sum() - 25
    elif kind == "one column":
        X[:300, 0], y[:300] = X[:300, 0] + 10, y[:300] + 10 * coef[0] - 20
    else:
        X[:300] *= 10
    oracle = LinearRegression().fit(X[300:], y[300:])
    assert np.linalg.norm(fit(X, y).coef_ - coef) < 2 * np.linalg.norm(oracle.coef_ - coef)


def test_coverage_and_efficiency():
    # 200 intervals, so the coverage has a standard error of 1.5 points.
    row = coefficient_coverage(80, 0.1, 40, np.random.default_rng(0))
    assert 91 < row["coverage"] < 99 and row["efficiency"] > 90


def test_standard_errors_follow_noise_that_varies():
    X, _, _ = linear(4000, 1)
    noise = np.random.default_rng(1).normal(size=4000)
    plain, varying = fit(X, noise), fit(X, noise * (1 + np.abs(X[:, 0]) / 2))
    assert_allclose([plain.intercept_stderr_, *plain.coef_stderr_], (0.95 * 4000) ** -0.5, 0.06)
    assert plain.scale_ == pytest.approx(1, abs=0.05)
    assert varying.coef_stderr_[0] > 1.25 * varying.intercept_stderr_


@pytest.mark.parametrize(
    ("refit", "coding"), [("auto", "dummy"), ("auto", "mixed"), (False, "dummy")]
)
def test_a_rare_group_is_not_an_outlier(refit, coding):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=1000), np.arange(1000) < 20])
    y = X @ [2, 5] + 0.3 * rng.normal(size=1000)
    mixing = np.eye(2) if coding == "dummy" else np.array([[1, 1], [1, -1]])
    model = fit(X @ mixing, y, refit=refit)
    assert_allclose(mixing @ model.coef_, [2, 5], atol=0.25)
    assert not model.outliers_[:20].any()


@pytest.mark.parametrize("refit", ["auto", False])
def test_outliers_ten_deviations_out_score_high_on_a_long_table(refit):
    X, y, _ = linear(8000, 3)
    y[:8] += 10
    model = fit(X, y, refit=refit)
    assert model.outlier_scores_[:8].min() > 0.9 > model.outlier_scores_[8:].max()
    assert_array_equal(model.outliers_, model.outlier_scores_ > 0.9)


def test_a_weight_gives_the_fit_of_repeated_rows():
    (X, y, _), counts = linear(90, 2), np.arange(90) % 3
    y[:6] += 30
    weighted, repeated = fit(X, y, counts), fit(X.repeat(counts, 0), y.repeat(counts))
    for name in ("coef_", "intercept_", "scale_"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"n_blocks": 1}])
def test_only_the_ratios_of_weights_matter(options):
    X, y, _ = linear(150, 2)
    weights = np.random.default_rng(1).integers(1000, 9000, size=150)
    whole = fit(X, y, weights, **options)
    assert_allclose(whole.coef_stderr_, np.linalg.norm(weights) / weights.sum(), rtol=0.3)
    for other in (weights + 1e-6, weights * 1e-170, weights * 1e170):
        model = fit(X, y, other, **options)
        assert_allclose(model.coef_stderr_, whole.coef_stderr_, rtol=1e-5)
        assert_allclose(model.predict_interval(X), whole.predict_interval(X), atol=1e-5)


def test_outputs_are_fitted_apart_and_summarised_by_name():
    X, y, _ = linear(60, 2)
    y[7] = 100
    frame, Y = pd.DataFrame(X, columns=["dose", "age"]), pd.DataFrame({"up": y, "down": -10 * y})
    both, one = fit(frame, Y), fit(frame, y)
    assert_allclose(both.coef_, np.outer([1, -10], one.coef_), rtol=1e-5)
    assert_allclose(both.coef_stderr_, np.outer([1, 10], one.coef_stderr_), rtol=1e-5)
    assert "Output down" in both.summary() and "Outliers: 1 of 60 rows (7)" in both.summary()
    name, estimate, error, *_, lower, upper = one.summary(0.9).splitlines()[2].split()
    assert name == "dose"
    assert_allclose([float(estimate), float(error)], [one.coef_[0], one.coef_stderr_[0]], rtol=1e-3)
    assert 1.645 < (float(upper) - float(lower)) / (2 * float(error)) < 1.69


def test_collinear_columns_and_exact_fits():
    X, y, coef = linear(60, 2)
    errors = fit(X[:, [0, 1, 1]], y).coef_stderr_
    assert_allclose(errors, [fit(X, y).coef_stderr_[0], np.nan, np.nan], rtol=1e-4)
    exact = fit(X, X @ coef + (np.arange(60) < 5))
    assert_allclose(exact.coef_, coef, atol=1e-9)
    assert exact.scale_ == 0 and exact.outliers_.sum() == 5 and "exactly" in exact.summary()


@pytest.mark.parametrize("options", [{"refit": False}, {"alpha": 1.0}, {"kernel": "rbf"}])
def test_a_fit_without_standard_errors_keeps_none_from_the_last(options):
    X, y, _ = linear(60, 2)
    with pytest.raises(ValueError, match="no standard errors"):
        fit(X, y).set_params(**options).fit(X, y).summary()


def test_the_outlier_map_reads_a_pipeline():
    X, y, _ = linear(60, 2)
    X[0] += 20
    y[1] += 20
    pipeline = make_pipeline(StandardScaler(), MoMRegressor(random_state=0)).fit(X, y)
    ax = plot_outlier_map(pipeline, X, y)
    drawn = {line.get_label(): line.get_ydata() for line in ax.lines}
    residuals = (y - pipeline.predict(X)) / pipeline[-1].scale_
    assert_allclose([*drawn["bad leverage (1)"], *drawn["vertical outlier (1)"]], residuals[:2])
    with pytest.raises(ValueError, match="fitted MoMRegressor"):
        plot_outlier_map(MoMRegressor(), X, y)


def test_one_block_with_a_kernel_is_kernel_ridge():
    X, y, _ = linear(50, 2)
    ours = fit(X, y, kernel=Gaussian(0.5), alpha=0.3, n_blocks=1, fit_intercept=False)
    theirs = KernelRidge(kernel="rbf", gamma=0.5, alpha=0.3).fit(X, y)
    assert_allclose(ours.predict(X + 0.3), theirs.predict(X + 0.3), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"landmarks": 25}, {"landmarks": 25, "refit": False}])
def test_a_kernel_fit_ignores_wrong_targets(options):
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, size=(300, 1))
    y = np.sin(2 * X[:, 0]) + 0.1 * rng.normal(size=300) + 50 * (np.arange(300) < 15)
    model = pickle.loads(pickle.dumps(fit(X, y, kernel="rbf", **options)))
    assert model.score(X, np.sin(2 * X[:, 0])) > 0.98 and model.outliers_[:15].all()
    expansion = model.kernel_(X, X[model.support_]) @ model.dual_coef_ + model.intercept_
    assert_allclose(model.predict(X), expansion, atol=1e-6)


@pytest.mark.parametrize(("noise", "n_wrong"), [(0, 0), (0.1, 0), (0.1, 30)])
@pytest.mark.parametrize("sharpness", [4, 40])
def test_a_kernel_fit_keeps_a_real_peak(sharpness, noise, n_wrong):
    rng = np.random.default_rng(0)
    X = rng.uniform(-5, 5, size=(300, 1))
    peak = 3 * np.exp(-sharpness * X[:, 0] ** 2)
    y = peak + noise * rng.normal(size=300)
    y[:n_wrong] += rng.uniform(5, 1000, size=n_wrong)
    model = fit(X, y, kernel="rbf")
    assert model.score(X, peak) > 0.97
    assert model.outliers_[:n_wrong].all() and model.outliers_[n_wrong:].mean() < 0.02


def test_a_kernel_fit_keeps_a_bump_on_a_flat_line():
    X = np.random.default_rng(0).uniform(-5, 5, size=(200, 1))
    bump = 3 * np.maximum(1 - X[:, 0] ** 2, 0)
    assert fit(X, bump, kernel="rbf").score(X, bump) > 0.99


@pytest.mark.parametrize("kernel", [None, "rbf", "table"])
def test_chance_ties_are_not_copies(kernel):
    level = np.arange(400) % 4
    y = np.random.default_rng(0).random(400) < np.array([0.05, 0.3, 0.6, 0.9])[level]
    frame = pd.DataFrame({"level": pd.Categorical(level)})
    rates = np.bincount(level, y) / 100
    assert_allclose(fit(frame, y, kernel=kernel).predict(frame[:4]), rates, atol=0.06)


@pytest.mark.parametrize("learner", [MoMRegressor, MoMClassifier])
def test_a_precomputed_kernel_in_a_cross_validation(learner):
    X, y = make_moons(100, noise=0.15, random_state=0)
    y = y if learner is MoMClassifier else np.sin(2 * X[:, 0]) + 0.1 * y
    kernel = Gaussian(2.0)
    direct = cross_val_score(learner(kernel=kernel, random_state=0), X, y, cv=2)
    given = cross_val_score(learner(kernel="precomputed", random_state=0), kernel(X), y, cv=2)
    assert_allclose(given, direct, atol=1e-3)
    assert direct.mean() > 0.9


@pytest.mark.parametrize("learner", [MoMRegressor, MoMClassifier])
def test_impossible_kernel_options_are_named(learner):
    X, y = make_moons(40, random_state=0)
    with pytest.raises(ValueError, match="landmarks approximate a kernel"):
        learner(landmarks=5).fit(X, y)
    with pytest.raises(ValueError, match="kernel"):
        learner(kernel="no such").fit(X, y)


@pytest.mark.parametrize("learner", [MoMClassifier, MoMMetricLearner, MoMRanker])
@pytest.mark.parametrize("n", [30, 200])
def test_an_overwhelmed_learner_warns_and_its_remedy_works(learner, n):
    X, _, _ = linear(n, 2)
    y, k = (X[:, 0] > 0).astype(int), 3 * n // 10
    X[:k, 0], y[:k] = 30 * X[:k, 0] + 10 * np.sign(X[:k, 0]), 1 - y[:k]
    with pytest.warns(UserWarning, match="can bear.*drop the rows with outlier_scores_ > 0.9"):
        kept = learner(random_state=0).fit(X, y).outlier_scores_ <= 0.9
    assert not kept[:k].any() and kept[k:].mean() > 0.9
    with warnings.catch_warnings(action="error"):
        model = learner(random_state=0).fit(X[kept], y[kept])
    weights = np.diag(model.metric_) if hasattr(model, "metric_") else model.coef_.ravel()
    first, second = np.abs(weights)
    assert first > 2 * second


def test_an_overwhelmed_descent_warns_on_a_short_table():
    X, y, coef = linear(24, 3)
    y[:6] += 50
    with pytest.warns(UserWarning, match="can bear.*refit=True"):
        fit(X, y, refit=False)
    assert_allclose(fit(X, y, refit=True).coef_, coef, atol=0.6)
