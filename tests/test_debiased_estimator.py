"""`DebiasedEstimator` and `debiased_scorer`, against weights that are applied by hand."""

import pickle
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import AdaBoostRegressor, VotingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import (
    log_loss,
    make_scorer,
    mean_absolute_error,
    mean_pinball_loss,
    r2_score,
    roc_auc_score,
)
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelthesis import DebiasedEstimator, OVKRegressor, calibrate, debias, debiased_scorer


def unbiased(X, y):
    return 1


def positive(X, y):
    return y > 0


BIASES = [unbiased, positive]
FOLDS = KFold(3, shuffle=True, random_state=0)


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    y = X @ [1, 0.5] + rng.normal(size=600)
    source = (np.arange(600) >= 120).astype(int)
    seen = (source == 0) | (y > 0)
    return X[seen], y[seen], source[seen]


@pytest.fixture(params=[False, True], ids=["routing off", "routing on"])
def routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield request.param


def by_hand(y_train, source, y):
    """Vardi's weights in closed form: the unbiased sample alone gives the share of y > 0."""
    share, (n_0, n_1) = np.mean(y_train[source == 0] > 0), np.bincount(source)
    weights = 1 / (n_0 + n_1 * (y > 0) / share)
    return weights / weights.mean()


def cross_validated_by_hand(study, alpha, metric):
    X, y, source = study
    scores = []
    for train, test in FOLDS.split(X):
        weigh = partial(by_hand, y[train], source[train])
        model = Ridge(alpha).fit(X[train], y[train], sample_weight=weigh(y[train]))
        scores.append(metric(y[test], model.predict(X[test]), sample_weight=weigh(y[test])))
    return np.mean(scores)


@dataclass
class Unbiased:
    """A function's repr holds its address, so parallel workers would name the tests differently."""

    def __call__(self, X, y):
        return 1


@parametrize_with_checks(
    [
        DebiasedEstimator(inner, [Unbiased()])
        for inner in (Ridge(), LogisticRegression(), StandardScaler())
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "inner",
    [
        Ridge(30),
        KernelRidge(kernel="rbf"),
        AdaBoostRegressor(n_estimators=3, random_state=0),
        TransformedTargetRegressor(Ridge(30), transformer=MinMaxScaler()),
        VotingRegressor([("a", Ridge(1)), ("b", Ridge(100))]),
    ],
    ids=lambda inner: type(inner).__name__,
)
def test_equals_a_weighted_fit(study, inner, routing):
    X, y, source = study
    model = DebiasedEstimator(inner, BIASES).fit(X, y, source=source)
    assert_allclose(model.sample_weight_, by_hand(y, source, y))
    with config_context(enable_metadata_routing=False):
        expected = clone(inner).fit(X, y, sample_weight=model.sample_weight_)
    assert_allclose(model.predict(X), expected.predict(X))
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), expected.predict(X))
    assert not hasattr(inner, "n_features_in_")


def test_a_penalty_keeps_its_meaning(study):
    X, y, _ = study
    model = DebiasedEstimator(Ridge(50), [lambda X, y: 1e-8]).fit(X, y)
    assert_allclose(model.predict(X), Ridge(50).fit(X, y).predict(X))


def test_every_step_of_a_pipeline_that_can_is_weighted(study, routing):
    X, y, source = study
    inner = make_pipeline(StandardScaler(), "passthrough", make_pipeline(MinMaxScaler(), Ridge(9)))
    model = DebiasedEstimator(inner, BIASES).fit(X, y, source=source)
    weights = by_hand(y, source, y)
    assert_allclose(model.estimator_[0].mean_, np.average(X, 0, weights))
    Z = MinMaxScaler().fit_transform(X)
    expected = Ridge(9).fit(Z, y, sample_weight=weights).predict(Z)
    assert_allclose(model.predict(X), expected)
    assert_allclose(model.score(X, y), r2_score(y, expected, sample_weight=weights))


@pytest.mark.parametrize(
    "inner",
    [
        KNeighborsRegressor(),
        make_pipeline(StandardScaler(), KNeighborsRegressor()),
        TransformedTargetRegressor(KNeighborsRegressor()),
        VotingRegressor([("a", Ridge()), ("b", KNeighborsRegressor())]),
    ],
)
def test_an_estimator_without_weights_is_named(study, inner):
    with pytest.raises(ValueError, match=r"(?s)KNeighborsRegressor.*takes no sample_weight"):
        DebiasedEstimator(inner, BIASES).fit(*study)


def test_a_wrapper_that_needs_routing_gets_it(study):
    X, y, source = study
    labels = (y > 0).astype(int)
    expected = LogisticRegression().fit(X, labels, sample_weight=by_hand(y, source, y))
    with config_context(enable_metadata_routing=True):
        inner = OneVsRestClassifier(LogisticRegression().set_fit_request(sample_weight=True))
        model = DebiasedEstimator(inner, BIASES).fit(X, labels, source=source)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X))


def test_methods_follow_the_wrapped_estimator(study):
    X, y, source = study
    model = DebiasedEstimator(LogisticRegression(), BIASES).fit(X, y > 0, source=source)
    for method in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        assert_allclose(getattr(model, method)(X), getattr(model.estimator_, method)(X))
    assert is_classifier(model) and list(model.classes_) == [False, True]
    regressor = DebiasedEstimator(Ridge(), BIASES)
    assert is_regressor(regressor) and not hasattr(regressor, "predict_proba")
    centre = DebiasedEstimator(KMeans(1), [lambda X, y: np.exp(X[:, 0])]).fit(X)
    assert_allclose(centre.estimator_.cluster_centers_[0], debias(np.exp(X[:, 0])).mean(X)[0])
    assert centre.transform(X).shape == (len(X), 1)


def test_given_weights_replace_the_debiasing_ones(study):
    X, y, source = study
    model = DebiasedEstimator(Ridge(), BIASES).fit(X, y, source=source)
    for ones in 1, np.ones(len(y)):
        assert_allclose(model.score(X, y, sample_weight=ones), r2_score(y, model.predict(X)))


@pytest.mark.parametrize(
    ("scoring", "metric", "sign"),
    [
        (None, r2_score, 1),
        (debiased_scorer("neg_mean_absolute_error"), mean_absolute_error, -1),
        (debiased_scorer(mean_absolute_error), mean_absolute_error, -1),
        (debiased_scorer(partial(mean_pinball_loss, alpha=0.5)), mean_pinball_loss, -1),
        (debiased_scorer(make_scorer(r2_score)), r2_score, 1),
        (debiased_scorer(r2_score), r2_score, 1),
    ],
)
def test_a_search_debiases_fit_and_score(study, routing, scoring, metric, sign):
    X, y, source = study
    model, grid = DebiasedEstimator(Ridge(), BIASES), {"estimator__alpha": [1, 300]}
    search = GridSearchCV(model, grid, scoring=scoring, cv=FOLDS, error_score="raise")
    search = pickle.loads(pickle.dumps(search.fit(X, y, source=source)))
    expected = [sign * cross_validated_by_hand(study, alpha, metric) for alpha in (1, 300)]
    assert_allclose(search.cv_results_["mean_test_score"], expected)


@pytest.mark.parametrize("scoring", [None, debiased_scorer("r2")])
def test_as_the_last_step_of_a_pipeline(study, routing, scoring):
    X, y, source = study
    identity = StandardScaler(with_mean=False, with_std=False)
    model = make_pipeline(identity, DebiasedEstimator(Ridge(), BIASES))
    params = {"source" if routing else "debiasedestimator__source": source}
    scores = cross_val_score(
        model, X, y, cv=FOLDS, scoring=scoring, params=params, error_score="raise"
    )
    assert_allclose(scores.mean(), cross_validated_by_hand(study, 1, r2_score))


def test_precomputed_kernels_are_sliced(study):
    X, y, source = study
    validate = partial(cross_val_score, y=y, cv=FOLDS, params={"source": source})
    assert_allclose(
        validate(DebiasedEstimator(KernelRidge(kernel="precomputed"), BIASES), X @ X.T),
        validate(DebiasedEstimator(KernelRidge(), BIASES), X),
    )


def test_metrics_of_probabilities(study):
    X, y, source = study
    model = DebiasedEstimator(LogisticRegression(), BIASES).fit(X, y > 0, source=source)
    chances, weights = model.predict_proba(X)[:, 1], by_hand(y, source, y)
    loss = debiased_scorer(log_loss, response_method="predict_proba")(model, X, y > 0)
    assert_allclose(loss, -log_loss(y > 0, chances, sample_weight=weights))
    area = debiased_scorer("roc_auc")(model, X, y > 0)
    assert_allclose(area, roc_auc_score(y > 0, chances, sample_weight=weights))


def test_containers_names_and_logs(study):
    X, y, source = study
    expected = by_hand(y, source, y)
    frame, names = pd.DataFrame(X, columns=["a", "b"]), np.array(["all", "high"])[source]
    named = DebiasedEstimator(Ridge(), {"all": lambda X, y: 1 + 0 * X["a"], "high": positive})
    assert_allclose(named.fit(frame, pd.Series(y), source=names).sample_weight_, expected)
    assert list(named.feature_names_in_) == ["a", "b"]
    model = DebiasedEstimator(Ridge(), BIASES)
    for inputs in X.tolist(), sparse.csr_array(X):
        assert_allclose(model.fit(inputs, y.tolist(), source.tolist()).sample_weight_, expected)
    logs = [lambda X, y: -4000, lambda X, y: np.where(y > 0, 5000, -np.inf)]
    model = DebiasedEstimator(Ridge(), logs, log=True).fit(X, y, source=source)
    assert_allclose([model.sample_weight_, model.score_weights(X, y)], [expected] * 2)


def test_text_reaches_the_functions_untouched():
    texts, inner = ["aa bb", "aa", "bb cc aa bb"], make_pipeline(CountVectorizer(), Ridge())
    model = DebiasedEstimator(inner, [lambda X, y: [len(text.split()) for text in X]])
    assert_allclose(model.fit(texts, [1, 2, 3]).sample_weight_, np.array([6, 12, 3]) / 7)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (positive, "bias_functions must be"),
        ([], "bias_functions must be"),
        ([1, positive], "bias_functions must be"),
        ([unbiased, lambda X, y: X], r"bias_functions\[1\] returned the shape"),
        ([unbiased, lambda X, y: y], "bias is -"),
        ([unbiased, lambda X, y: None], "bias is nan"),
        ([positive, unbiased], "zero bias under its own source"),
    ],
)
def test_bad_functions(study, functions, message):
    with pytest.raises(ValueError, match=message):
        DebiasedEstimator(Ridge(), functions).fit(*study)


def test_bad_uses(study):
    X, y, source = study
    with pytest.raises(ValueError, match="source is missing"):
        DebiasedEstimator(Ridge(), BIASES).fit(X, y)
    with pytest.raises(ValueError, match="shuffle the folds"):
        DebiasedEstimator(Ridge(), BIASES).fit(X[120:], y[120:], source[120:])
    with pytest.raises(ValueError, match="zero bias under every sample"):
        DebiasedEstimator(Ridge(), [positive]).fit(X[120:], y[120:]).score(X, y)
    with pytest.raises(ValueError, match="needs a fitted DebiasedEstimator"):
        debiased_scorer("r2")(Ridge().fit(X, y), X, y)
    with pytest.raises(ValueError, match="takes sample_weight"):
        debiased_scorer(lambda y_true, y_pred: 0)
    with pytest.raises(ValueError, match="need a metric function"):
        debiased_scorer("r2", greater_is_better=False)
    with pytest.raises(ValueError, match="Dask"):
        DebiasedEstimator(Ridge(), BIASES).fit(pytest.importorskip("dask.array").asarray(X), y)


def test_strength_tempers_the_fit_but_not_the_score(study):
    X, y, source = study
    weights = by_hand(y, source, y)
    plain, half = (DebiasedEstimator(Ridge(), BIASES, strength=s).fit(*study) for s in (0, 0.5))
    assert_allclose(plain.predict(X), Ridge().fit(X, y).predict(X))
    assert_allclose(plain.score(X, y), r2_score(y, plain.predict(X), sample_weight=weights))
    assert_allclose(half.sample_weight_, np.sqrt(weights) / np.sqrt(weights).mean())
    with pytest.raises(ValueError, match="strength"):
        plain.set_params(strength=-1).fit(*study)


def test_our_regressor_with_the_squared_loss_is_weighted_ridge(study, routing):
    X, y, source = study
    model = DebiasedEstimator(OVKRegressor(kernel="linear"), BIASES)
    grid = {"estimator__alpha": [1, 300]}
    search = GridSearchCV(model, grid, cv=FOLDS, error_score="raise").fit(X, y, source=source)
    expected = [cross_validated_by_hand(study, alpha, r2_score) for alpha in (1, 300)]
    assert_allclose(search.cv_results_["mean_test_score"], expected, rtol=1e-6)


def test_our_robust_regressor_with_two_outputs(study):
    X, y, source = study
    Y, inner = np.c_[y, X[:, 1] ** 2], OVKRegressor(loss="huber", tol=1e-10)
    model = DebiasedEstimator(inner, [unbiased, lambda X, Y: Y[:, 0] > 0])
    model.set_params(estimator__kernel__gamma=0.2).fit(X, Y, source=source)
    expected = clone(model.estimator).fit(X, Y, sample_weight=by_hand(y, source, y))
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-4)
    assert model.estimator_.kernel_.gamma == 0.2


def test_a_transformer_keeps_its_column_names():
    X = pd.DataFrame({"length": [1.0, 2.0, 4.0, 4.0]})
    scaler = DebiasedEstimator(StandardScaler(with_std=False), [lambda X, y: X["length"]])
    pipeline = clone(make_pipeline(scaler).set_output(transform="pandas"))
    assert_allclose(pipeline.fit_transform(X)["length"], [-1, 0, 2, 2])
    assert pipeline.get_feature_names_out().tolist() == ["length"]


def test_a_failed_refit_changes_nothing(study):
    X, y, source = study
    model = DebiasedEstimator(Ridge(), BIASES).fit(*study)
    before = model.predict(X), model.score_weights(X, y)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full_like(X, np.nan)[60:], y[60:], source[60:])
    assert_allclose([model.predict(X), model.score_weights(X, y)], before)


def test_a_masked_bias_is_missing(study):
    X, y, _ = study
    model = DebiasedEstimator(Ridge(), [lambda X, y: np.ma.masked_greater(np.exp(y), 5)])
    with pytest.raises(ValueError, match="missing"):
        model.fit(X, y)


@pytest.mark.parametrize("scoring", [None, debiased_scorer("r2")])
def test_a_bias_matrix_equals_its_functions(study, scoring):
    X, y, source = study
    bias = pd.DataFrame({"all": 1.0, "high": y > 0})
    model = DebiasedEstimator(Ridge()).fit(X, y, source, bias)
    assert_allclose(model.sample_weight_, by_hand(y, source, y))
    assert_allclose(model.score_weights(X, bias=bias[["high", "all"]]), model.sample_weight_)
    with pytest.raises(ValueError, match="scoring needs that of these rows"):
        model.score(X, y)
    with config_context(enable_metadata_routing=True):
        params = {"source": source, "bias": bias}
        scores = cross_val_score(
            model, X, y, cv=FOLDS, scoring=scoring, params=params, error_score="raise"
        )
    assert_allclose(scores.mean(), cross_validated_by_hand(study, 1, r2_score))


@pytest.mark.parametrize("kernel", [None, "rbf"])
def test_a_reference_gives_the_weights_of_calibrate(study, kernel):
    X, y, _ = study
    X = pd.DataFrame(X, columns=["a", "b"])
    model = DebiasedEstimator(Ridge(), reference=X[["a"]][:120], kernel=kernel).fit(X, y)
    expected = calibrate(X, reference=X[["a"]][:120], kernel=kernel).weights
    assert_allclose(model.sample_weight_, len(y) * expected)
    assert model.debiased_.balance()[0]["column"] == "a"
    model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.score_weights(X[:50]), expected[:50] / expected[:50].mean())


def test_a_new_row_weighs_no_more_than_the_heaviest_old_one():
    X = np.linspace(-1, 1, 50)[:, None]
    model = DebiasedEstimator(Ridge(), reference=X[20:], kernel=None).fit(X, X[:, 0])
    weights = model.score_weights(np.r_[X, [[100.0]]])
    assert_allclose(weights[-1], weights[-2])
    assert_allclose(weights[:-1] / weights[:-1].mean(), model.sample_weight_)


def test_the_bias_is_described_in_one_way(study):
    X, y, source = study
    for model, bias in [
        (DebiasedEstimator(Ridge()), None),
        (DebiasedEstimator(Ridge(), BIASES), np.ones((len(y), 2))),
        (DebiasedEstimator(Ridge(), BIASES, reference=X), None),
    ]:
        with pytest.raises(ValueError, match="exactly one way"):
            model.fit(X, y, source, bias)
    with pytest.raises(ValueError, match="bias has shape"):
        DebiasedEstimator(Ridge()).fit(X, y, bias=np.ones(3))


def test_scores_use_what_the_fit_used(study):
    X, y, source = study
    model = DebiasedEstimator(Ridge(), BIASES).fit(*study)
    model.set_params(bias_functions=[unbiased], log=True)
    assert_allclose(model.score_weights(X, y), by_hand(y, source, y))


@pytest.mark.parametrize(
    "inner", [make_pipeline(StandardScaler(), Ridge()), LogisticRegression(), RidgeClassifier()]
)
def test_auto_weighs_a_selection_on_the_outcome(study, inner, routing):
    X, y, source = study
    y = y > 0 if is_classifier(inner) else y
    model = DebiasedEstimator(inner, BIASES, strength="auto").fit(X, y, source)
    assert model.strength_ >= 0.5 and model.validation_losses_[1] < model.validation_losses_[0]
    fixed = clone(model).set_params(strength=model.strength_).fit(X, y, source)
    assert_allclose(model.predict(X), fixed.predict(X))


def test_auto_keeps_the_plain_fit_where_weights_only_add_noise():
    rng, errors = np.random.default_rng(0), []
    for _ in range(6):
        X = rng.normal(size=(300, 15))
        y, bias = X[:, 1] + rng.normal(size=300), np.exp(X[:, 0])
        fits = [DebiasedEstimator(Ridge(), strength=s).fit(X, y, bias=bias) for s in (0, 1, "auto")]
        errors.append([np.sum((fit.estimator_.coef_ - np.eye(15)[1]) ** 2) for fit in fits])
    plain, weighted, auto = np.mean(errors, axis=0)
    assert weighted > 1.5 * plain and auto < 1.1 * plain
    with pytest.raises(ValueError, match="needs a regressor or a classifier"):
        DebiasedEstimator(KMeans(1), strength="auto").fit(X, bias=bias)


def test_masked_outputs_are_not_learnt(study):
    X, y, _ = study
    with pytest.raises(ValueError, match="NaN"):
        DebiasedEstimator(Ridge(), [unbiased]).fit(X, np.ma.masked_greater(y, 2))


def test_a_step_that_opts_out_is_not_weighted(study):
    X, y, source = study
    with config_context(enable_metadata_routing=True):
        inner = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), Ridge(9))
        model = DebiasedEstimator(inner, BIASES, strength="auto").fit(X, y, source)
        assert inner[1].get_metadata_routing().fit.requests["sample_weight"] is None
        with pytest.raises(ValueError, match="does not request sample_weight"):
            DebiasedEstimator(Ridge().set_fit_request(sample_weight=False), BIASES).fit(*study)
    Z = StandardScaler().fit_transform(X)
    expected = Ridge(9).fit(Z, y, sample_weight=model.sample_weight_).predict(Z)
    assert model.strength_ > 0
    assert_allclose(model.predict(X), expected)


class GroupedRidge(Ridge):
    def fit(self, X, y, sample_weight=None, groups=None):
        self.n_groups_ = len(set(groups))
        return super().fit(X, y, sample_weight)


def test_groups_reach_what_takes_them(study, routing):
    X, y, source = study
    groups = np.arange(len(y)) % 12
    inner = make_pipeline(StandardScaler(), GroupedRidge())
    model = DebiasedEstimator(inner, BIASES).fit(X, y, source, groups=groups)
    assert model.estimator_[-1].n_groups_ == 12
    expected = debias(np.c_[np.ones(len(y)), y > 0], source, clusters=groups).mean(y)
    assert_allclose(model.debiased_.mean(y), expected)
    search = GridSearchCV(Ridge(), {"alpha": [1, 9]}, cv=GroupKFold(3))
    assert DebiasedEstimator(search, BIASES).fit(X, y, source, groups=groups).estimator_.n_splits_
    given = {"params": {"source": source, "groups": groups}} | (
        {} if routing else {"groups": groups}
    )
    plain = DebiasedEstimator(Ridge(), BIASES)
    assert cross_val_score(plain, X, y, cv=GroupKFold(3), error_score="raise", **given).min() > 0


def test_auto_holds_groups_out_together():
    rng = np.random.default_rng(0)
    groups = np.arange(200) // 5
    X = np.eye(40)[groups]
    y = rng.normal(size=40)[groups]
    model = DebiasedEstimator(Ridge(0.01), [unbiased], strength="auto")
    assert model.fit(X, y).validation_losses_[0] < 0.1 * y.var()
    assert model.fit(X, y, groups=groups).validation_losses_[0] > 0.9 * y.var()


def test_masks_and_sorted_rows_are_refused_everywhere(study):
    X, y, source = study
    model = DebiasedEstimator(Ridge(), BIASES).fit(*study)
    hidden = np.ma.masked_greater(X, 2)
    frame = pd.DataFrame(X)
    backwards = pd.Series(source)[::-1]
    for call, message in [
        (lambda: model.predict(hidden), "NaN|missing"),
        (lambda: model.score(hidden, y), "NaN|missing"),
        (lambda: debiased_scorer("r2")(model, X, np.ma.masked_greater(y, 2)), "NaN|missing"),
        (lambda: model.score(X, y, np.ma.masked_equal(source, 0)), "masked|missing"),
        (lambda: clone(model).fit(X, y, source, groups=np.ma.masked_equal(source, 0)), "masked"),
        (lambda: clone(model).fit(frame, y, backwards), "another order"),
        (lambda: debiased_scorer("r2")(model, frame, pd.Series(y)[::-1]), "another order"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
