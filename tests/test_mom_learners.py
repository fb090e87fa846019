"""The four median-of-means estimators: oracles, robustness, and awkward inputs."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, load_iris, load_wine, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

from kernelthesis import MoMClassifier, MoMMetricLearner, MoMRanker, MoMRegressor, reference
from kernelthesis._core import memory
from kernelthesis.benchmarks import descent
from kernelthesis.experiments import metric, outliers
from kernelthesis.mom import block_count

every_learner = pytest.mark.parametrize(
    "learner", [MoMRegressor, MoMClassifier, MoMMetricLearner, MoMRanker]
)


def grades(n=200, seed=0):
    """Return rows and three ordered labels, which every learner accepts."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.digitize(X[:, 0] + 0.2 * rng.normal(size=n), [-0.5, 0.5])


def answer(model, X):
    """Return what a fitted model says about X, up to what its loss cannot see."""
    if isinstance(model, MoMMetricLearner):
        return pdist(model.transform(X))
    if isinstance(model, MoMClassifier):
        return model.predict_proba(X)
    return model.predict(X) - (model.predict(X).mean() if isinstance(model, MoMRanker) else 0)


def linear_data(n, d, seed):
    rng = np.random.default_rng(seed)
    X, coef = rng.normal(size=(n, d)), rng.normal(size=d)
    return X, X @ coef + rng.normal(size=n), coef


@every_learner
def test_scikit_learn_checks(learner):
    check_estimator(learner(), on_skip=None)


@pytest.mark.parametrize("shape", [(60, 5), (12, 30)])
@pytest.mark.parametrize("alpha", [0.01, 10.0])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_one_block_is_ridge(shape, alpha, fit_intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(2, 1, size=shape) * np.logspace(-2, 2, shape[1])
    Y = rng.normal(size=(shape[0], 2)) * [1e-3, 1e3]
    options = {"alpha": alpha, "fit_intercept": fit_intercept}
    ours, theirs = MoMRegressor(n_blocks=1, **options), Ridge(solver="svd", **options)
    new = X + rng.normal(size=shape)
    gaps = ours.fit(X, Y).predict(new) - theirs.fit(X, Y).predict(new)
    assert np.all(np.abs(gaps) < 1e-6 * np.abs(theirs.predict(new)).max(axis=0))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_one_block_is_logistic_regression(n_classes, fit_intercept):
    X, y = load_wine(return_X_y=True)
    X, y = X[y < n_classes], y[y < n_classes]
    ours = MoMClassifier(n_blocks=1, alpha=2.0, fit_intercept=fit_intercept).fit(X, y)
    theirs = LogisticRegression(C=0.5, solver="newton-cg", tol=1e-9, fit_intercept=fit_intercept)
    assert ours.predict_proba(X) == pytest.approx(theirs.fit(X, y).predict_proba(X), abs=1e-4)
    assert ours.coef_.shape == theirs.coef_.shape


@pytest.mark.parametrize("alpha", [None, 0.3])
@pytest.mark.parametrize("seed", range(2))
def test_one_block_agrees_with_cvxpy(alpha, seed):
    X, y = grades(36, seed)
    X = X @ np.random.default_rng(seed).normal(size=(3, 3)) + 4

    model = MoMRegressor(n_blocks=1, alpha=alpha).fit(X, y)
    _, coef, intercept = reference.least_squares_reference(X, y[:, None], model.alpha_)
    assert model.predict(X) == pytest.approx(X @ coef[0] + intercept, abs=1e-6)

    model = MoMClassifier(n_blocks=1, alpha=alpha).fit(X, y)
    _, probabilities = reference.logistic_reference(X, y, model.alpha_)
    assert model.predict_proba(X) == pytest.approx(probabilities, abs=1e-4)

    model = MoMRanker(n_blocks=1, alpha=alpha).fit(X, y)
    assert model.coef_ == pytest.approx(
        reference.ranking_reference(X, y, model.alpha_)[1], abs=1e-4
    )

    model = MoMMetricLearner(n_blocks=1, alpha=alpha).fit(X, y)
    optimum, _ = reference.metric_reference(X, y, model.alpha_)
    signs = np.where(pdist(y[:, None]) == 0, 1, -1)
    hinges = np.maximum(0, 1 + signs * (pdist(model.transform(X), "sqeuclidean") - 2))
    value = hinges.mean() + model.alpha_ @ np.diag(model.metric_) / (2 * len(X))
    assert optimum * (1 - 1e-7) <= value <= 1.01 * optimum


@pytest.mark.parametrize("share", [0.01, 0.1])
@pytest.mark.parametrize("kind", ["far", "hidden", "aligned", "targets", "enormous"])
def test_the_default_survives_an_eighth_of_bad_rows(share, kind):
    X, y, coef = linear_data(2000, 10, 1)
    k = round(share * 2000)
    X[:k] += {"far": 30, "hidden": 30, "aligned": 3 * np.sign(coef), "enormous": 1e200}.get(kind, 0)
    # A target of zero is what the starting point predicts.
    y[:k] = {"hidden": 0, "aligned": 0, "enormous": -1e250}.get(kind, -1000)
    model = MoMRegressor(random_state=0).fit(X, y)
    oracle = LinearRegression().fit(X[k:], y[k:])
    assert np.linalg.norm(model.coef_ - coef) < 1.5 * np.linalg.norm(oracle.coef_ - coef)
    assert model.n_blocks_ > 2 * k
    assert model.outlier_scores_[:k].min() > model.outlier_scores_[k:].max()


def test_copies_of_one_far_row_count_as_a_cluster():
    X, y, coef = linear_data(2000, 10, 1)
    X[:200], y[:200] = 30, 30 * coef.sum() + 40  # near enough to the truth to tilt the fit
    model = MoMRegressor(random_state=0).fit(X, y)
    oracle = LinearRegression().fit(X[200:], y[200:])
    assert np.linalg.norm(model.coef_ - coef) < 1.5 * np.linalg.norm(oracle.coef_ - coef)
    assert model.outliers_[:200].all()


def test_clean_data_gets_few_blocks_and_costs_little():
    ratios = []
    for seed in range(4):
        X, y, coef = linear_data(1000, 10, seed)
        ours, theirs = MoMRegressor(random_state=seed).fit(X, y), LinearRegression().fit(X, y)
        assert ours.n_blocks_ <= 20
        ratios.append(np.linalg.norm(ours.coef_ - coef) / np.linalg.norm(theirs.coef_ - coef))
    assert np.mean(ratios) < 1.15


@pytest.mark.parametrize("noise", [0.0, 1e-6])
def test_outliers_smaller_than_the_signal_are_found(noise):
    X, y, coef = linear_data(500, 4, 0)
    y = X @ coef + noise * (y - X @ coef)
    y[:10] += 1e-3
    assert MoMRegressor(random_state=0).fit(X, y).coef_ == pytest.approx(coef, abs=3e-7)


def test_an_outlier_in_an_output_of_small_units_is_found():
    X, y, coef = linear_data(500, 3, 0)
    Y = np.column_stack([1e6 * y, 1e-6 * y])
    Y[:5, 1] = 1e-3
    model = MoMRegressor(random_state=0).fit(X, Y)
    assert model.coef_ / [[1e6], [1e-6]] == pytest.approx(np.array([coef, coef]), abs=0.15)
    assert np.flatnonzero(model.outlier_scores_ > 0.9).tolist() == list(range(5))


@every_learner
@pytest.mark.parametrize("far", [1e2, 1e200])
@pytest.mark.parametrize("n_blocks", [None, 25])
def test_far_rows_barely_move_the_answer(learner, far, n_blocks):
    X, y = grades(400)
    clean = answer(learner(n_blocks=5, random_state=0).fit(X[6:], y[6:]), X[6:60])
    X[:6], y[:6] = far * (1 + np.abs(X[:6])), 0
    model = learner(n_blocks=n_blocks, random_state=0).fit(X, y)
    assert np.corrcoef(answer(model, X[6:60]).ravel(), clean.ravel())[0, 1] > 0.99
    assert set(np.argsort(model.outlier_scores_)[-6:]) == set(range(6))


@every_learner
@pytest.mark.parametrize("n_blocks", [1, None])
def test_units_and_origin_do_not_matter(learner, n_blocks):
    X, y = grades()
    X = np.round(X * 64) / 64  # so that the change of units is exact
    moved = (X + 2.0**30) * [2.0**-40, 1, 2.0**40]
    first, second = (learner(n_blocks=n_blocks, random_state=0).fit(A, y) for A in (X, moved))
    assert answer(second, moved) == pytest.approx(answer(first, X), abs=1e-5)


@every_learner
def test_every_container_gives_the_same_answer(learner):
    X, y = grades(60)
    X = np.round(4 * X)
    X.flags.writeable = y.flags.writeable = False
    state = np.random.get_state()[1].copy()
    expected = answer(learner(random_state=0).fit(X, y), X)
    frame = pd.DataFrame(X, columns=list("abc"))
    for A in (X.tolist(), X.astype(np.int8), X.astype(np.float32), sparse.csc_array(X), frame):
        model = learner(random_state=0).fit(A, y.tolist())
        assert answer(model, A) == pytest.approx(expected, abs=1e-12)
    assert model.feature_names_in_.tolist() == list("abc")
    assert np.array_equal(np.random.get_state()[1], state)


@every_learner
@pytest.mark.parametrize("alpha", [0.0, None])
def test_redundant_columns_and_rows_are_harmless(learner, alpha):
    X, y = grades(80)
    y[::7] = 1  # not separable, so that there is an optimum without a penalty
    expected = answer(learner(alpha=alpha, n_blocks=1).fit(X, y), X)
    wide = np.column_stack([X, np.full(80, 7.3), np.zeros(80), X[:, 1]])
    model = learner(alpha=alpha, random_state=0).fit(np.tile(wide, (3, 1)), np.tile(y, 3))
    assert np.corrcoef(answer(model, wide).ravel(), expected.ravel())[0, 1] > 0.98


@every_learner
@pytest.mark.parametrize("shape", [(3, 1), (4, 9), (13, 2), (20, 40)])
def test_tiny_and_wide_samples_give_finite_answers(learner, shape):
    X, y = np.random.default_rng(0).normal(size=shape), np.arange(shape[0]) % 2
    assert np.isfinite(answer(learner(random_state=0).fit(X, y), X)).all()


@every_learner
def test_constant_rows_give_a_constant_answer(learner):
    X, y = np.full((40, 2), 0.1), np.arange(40) % 2
    said = answer(learner(random_state=0).fit(X, y), X + np.arange(40)[:, None])
    assert np.ptp(said, axis=0) == pytest.approx(0, abs=1e-12)


def test_constant_targets():
    X, y = grades()[0], np.full(200, 0.3)
    assert MoMRegressor().fit(X, y).predict(X) == pytest.approx(y)
    assert not MoMRanker().fit(X, y).predict(X).any()
    with pytest.raises(ValueError, match="no pair has an order"):
        MoMRanker().fit(X, y).score(X, y)


def test_a_rare_class_is_not_taken_for_outliers():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    X[:15] += 6
    y = np.arange(1000) < 15
    assert MoMClassifier(random_state=0).fit(X, y).predict(X[:15]).mean() > 0.9
    assert MoMRanker(random_state=0).fit(X, y).score(X, y) > 0.999


def test_ten_classes_lose_little_to_logistic_regression():
    X, y = load_digits(return_X_y=True)
    X = scale(X)
    ours, theirs = MoMClassifier(random_state=0), LogisticRegression(max_iter=1000)
    scores = [model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) for model in (ours, theirs)]
    assert scores[0] > scores[1] - 0.015


def test_the_metric_is_positive_semidefinite_and_can_be_truncated():
    X, y = load_iris(return_X_y=True, as_frame=True)
    full, thin = (MoMMetricLearner(n_components=k, random_state=0).fit(X, y) for k in (None, 2))
    assert np.linalg.eigvalsh(full.metric_).min() > -1e-12
    assert thin.transform(X) == pytest.approx(full.transform(X)[:, :2])
    assert np.all(np.diff(thin.transform(X).var(axis=0)) < 0)
    assert thin.set_output(transform="pandas").transform(X).columns[1] == "mommetriclearner1"


def test_the_ranker_sees_only_the_order_and_scores_the_area_under_the_curve():
    X, y = grades()
    model = MoMRanker(random_state=0).fit(X, y)
    assert np.array_equal(MoMRanker(random_state=0).fit(X, 1e9**y).coef_, model.coef_)
    X = X.round()
    assert model.score(X, y > 0) == pytest.approx(roc_auc_score(y > 0, model.predict(X)))


@every_learner
def test_kernel_features_in_a_search(learner):
    X, y = make_circles(600, noise=0.05, factor=0.4, random_state=0)
    steps = [Nystroem(gamma=2.0, n_components=15, random_state=0), learner(random_state=0)]
    steps += [KNeighborsClassifier(3)] if learner is MoMMetricLearner else []
    grid = {f"{learner.__name__.lower()}__alpha": [0.01, 1.0]}
    search = GridSearchCV(make_pipeline(*steps), grid, cv=2, refit=False).fit(X, y)
    assert search.best_score_ > 0.95


@every_learner
def test_running_out_of_steps_warns(learner):
    X, y = grades()
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = learner(max_iter=5).fit(X, y)
    assert model.n_iter_ == 5
    assert np.isfinite(answer(model, X)).all()


@every_learner
@pytest.mark.parametrize(
    ("name", "value"),
    [("n_blocks", 0), ("n_blocks", 41), ("n_blocks", 2.5), ("alpha", -1), ("tol", np.nan)],
)
def test_a_bad_parameter_is_named(learner, name, value):
    with pytest.raises(ValueError, match=name):
        learner(**{name: value}).fit(*grades(40))


def test_impossible_requests_are_refused(monkeypatch):
    X, y = grades(40)
    with pytest.raises(ValueError, match="at most 20"):
        MoMRanker(n_blocks=21).fit(X, y)
    with pytest.raises(ValueError, match="n_components"):
        MoMMetricLearner(n_components=4).fit(X, y)
    with pytest.raises(ValueError, match="at least two rows"):
        MoMMetricLearner().fit(X[:5], np.arange(5))
    with pytest.raises(ValueError, match="two classes"):
        MoMClassifier().fit(X, 0 * y)
    with pytest.raises(ValueError, match="Dask"):
        MoMRegressor().fit(da.from_array(X), y)
    monkeypatch.setattr(memory, "memory_limit", lambda: 10_000)
    with pytest.raises(ValueError, match=r"GB of memory.*n_blocks"):
        MoMRanker(n_blocks=1).fit(*grades(1000))


def test_the_outliers_experiment():
    table = outliers(quick=True).tables["Coefficient error"]
    error = {row["method"]: row["1% leverage"].mean for row in table}
    for name in ("MoM, no refit", "MoM, default"):
        assert error[name] < 1.5 * error["least squares, clean rows"] < error["Huber"] / 10


def test_the_metric_experiment():
    table = metric(quick=True).tables["3-NN accuracy on iris"]
    accuracy = {row["method"]: row["corrupted"].mean for row in table}
    assert accuracy["MoU, default"] > max(0.9, accuracy["plain descent"])


def test_the_benchmark_sets_each_method_beside_its_peers():
    lines = list(descent(quick=True))
    assert all(np.isfinite(line.value) for line in lines)
    assert sum("HuberRegressor" in line.unit for line in lines) == 4


@pytest.mark.parametrize(("share", "shift"), [(0.25, 0), (0.4, 0), (0.18, 10)])
def test_too_many_outliers_warn_and_the_remedy_works(share, shift):
    X, y, coef = linear_data(600, 4, 0)
    k = round(share * 600)
    X[:k], y[:k] = X[:k] + shift, -100
    with pytest.warns(UserWarning, match=f"About {share:.0%} of the rows .* set refit=True"):
        MoMRegressor(refit=False, random_state=0).fit(X, y)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = MoMRegressor(refit=True, random_state=0).fit(X, y)
    assert np.linalg.norm(model.coef_ - coef) < 0.2
    assert ["near the half" in str(each.message) for each in caught] == [True] * (share > 0.35)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [0, 1])
def test_exact_fits_cauchy_noise_and_binary_targets_do_not_warn(scale):
    X, _, coef = linear_data(600, 4, 0)
    y = X @ coef + scale * np.random.default_rng(1).standard_cauchy(600)
    assert np.linalg.norm(MoMRegressor(random_state=0).fit(X, y).coef_ - coef) < 1e-6 + scale / 2
    assert MoMRegressor(random_state=0).fit(X, y > np.median(y)).score(X, y > np.median(y)) > 0.1


def test_the_ranker_follows_the_order_of_a_categorical():
    X = np.random.default_rng(0).normal(size=(60, 2))
    words = pd.cut(pd.Series(X[:, 0]), [-9, -0.5, 0.5, 9], labels=["low", "medium", "high"])
    ours, coded = (
        MoMRanker(n_blocks=1, random_state=0).fit(X, y) for y in (words, words.cat.codes)
    )
    assert np.array_equal(ours.coef_, coded.coef_)
    assert ours.score(X, words) == coded.score(X, words.cat.codes) > 0.95
    with pytest.raises(ValueError, match="y holds text"):
        ours.fit(X, words.tolist())
    with pytest.raises(ValueError, match="y contains NaN"):
        ours.fit(X, words.where(words != "low"))


def test_log_probabilities_stay_finite():
    X, y = load_iris(return_X_y=True)
    model = MoMClassifier(random_state=0).fit(X, y)
    assert np.allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))
    assert np.isfinite(model.predict_log_proba(1e6 * X)).all()


@every_learner
def test_a_failed_or_interrupted_refit_changes_nothing(learner, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    X, y = grades(40)
    frame = pd.DataFrame(X, columns=list("abc"))
    model = learner(n_blocks=3, random_state=0).fit(frame, y)
    before = answer(model, frame)
    with pytest.raises(ValueError, match="n_blocks"):
        model.set_params(n_blocks=99).fit(frame.add_prefix("x") + 5, 7 - y)
    monkeypatch.setattr(block_count, "descend", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_blocks=3).fit(frame.add_prefix("x") + 5, 7 - y)
    assert np.array_equal(answer(model, frame), before)


@every_learner
def test_values_under_a_mask_are_never_read(learner):
    X, y = grades(40)
    hidden_X, hidden_y = np.ma.masked_greater(X, 1), np.ma.masked_greater(y, 1)
    model = learner(n_blocks=3, random_state=0).fit(np.ma.array(X), np.ma.array(y))
    calls = [(model.fit, hidden_X, y), (model.fit, X, hidden_y), (answer, model, hidden_X)]
    calls += [(model.score, X, hidden_y)] if hasattr(model, "score") else []
    for call, *arguments in calls:
        with pytest.raises(ValueError, match="masked"):
            call(*arguments)


def test_the_ranker_keeps_the_order_in_every_container():
    pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    X, y = grades(60)
    order = ["low", "medium", "high"]
    words = pd.Series(pd.Categorical.from_codes(y, order, ordered=True))
    expected = MoMRanker(n_blocks=1).fit(X, y).coef_
    enum = pl.Series(words.tolist(), dtype=pl.Enum(order))
    for given in (pa.array(words), enum, words.to_frame(), [f"{5 * k}" for k in y]):
        assert MoMRanker(n_blocks=1).fit(X, given).coef_ == pytest.approx(expected)


@every_learner
def test_a_categorical_of_numbers_is_a_category(learner):
    codes = np.arange(90) % 3
    y = np.array([0, 1, 0])[codes]
    frame = pd.DataFrame({"kind": pd.Categorical(codes), "noise": grades(90)[0][:, 0]})
    model = learner(n_blocks=3, random_state=0).fit(frame, y)
    new = pd.DataFrame({"noise": 0.0, "kind": pd.Categorical([0, 1, 2])})
    said = model.transform(new) if learner is MoMMetricLearner else model.predict(new)[:, None]
    first_to_middle, first_to_last, _ = pdist(said)
    assert first_to_middle > 0.9 and first_to_last < first_to_middle / 2
