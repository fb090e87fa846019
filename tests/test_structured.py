"""What IOKR and its relatives share: outputs in any container, scores, ranks and tuning."""

import pickle
import sys
import tracemalloc
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import hamming_loss, roc_auc_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelthesis import (
    IOKR,
    IOKRCV,
    AutoKernelRegressor,
    DeepIOKR,
    KernelFeatures,
    OutputKernelRegressor,
    OVKRegressor,
)
from kernelthesis._core import memory
from kernelthesis.chem import Morgan
from kernelthesis.kernels import Gaussian, Linear, Spectrum, Tanimoto
from kernelthesis.losses import Cellwise, Huber
from kernelthesis.operators import OutputCovariance, SumOfSeparable

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(30, 3)), RNG.normal(size=(8, 3))
SIGNAL = X @ RNG.normal(size=(3, 5)) + 0.7 * RNG.normal(size=(30, 5))
Y = (SIGNAL > 0).astype(int)
SETS = [{"abcde"[k] for k in np.flatnonzero(row)} for row in Y]
WORDS = ["".join("ab"[bit] for bit in row) for row in Y]
K, FIXED = Gaussian(0.3), {"kernel": Gaussian(0.3), "alphas": [0.5], "rank": [None]}
MODELS = {
    "IOKR": IOKR(kernel=K, alpha=0.01),
    "IOKRCV": IOKRCV(**FIXED | {"alphas": [0.01]}),
    "DeepIOKR": DeepIOKR(hidden_sizes=(3,), max_iter=500, tol=0.05),
    "hybrid": OutputKernelRegressor(OVKRegressor(kernel=K, alpha=0.01)),
}
every_model = pytest.mark.parametrize("name", MODELS)


def make(name, output_kernel="linear"):
    return clone(MODELS[name]).set_params(output_kernel=output_kernel)


@parametrize_with_checks(
    [IOKRCV(output_kernel="linear", **FIXED), OutputKernelRegressor(Ridge()), KernelFeatures()]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every_model
@pytest.mark.parametrize("failure", ["bad argument", "interrupt", "late interrupt"])
def test_a_failed_refit_leaves_the_model_as_it_was(name, failure, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    frame, y = pd.DataFrame(X, columns=list("xyz")), pd.DataFrame(Y, columns=list("abcde"))
    model = make(name, "tanimoto").fit(frame, y)
    before = model.candidate_scores(frame), model.decision_function(frame), model.score(frame, y)
    kernel = {"bad argument": Gaussian(-1.0), "interrupt": interrupt}.get(failure, "rbf")
    with monkeypatch.context() as patch:
        if failure == "late interrupt":  # the last call of each fit, after all its work
            patch.setattr(sys.modules[type(model).__module__], "column_names", interrupt)
        with pytest.raises(ValueError if failure == "bad argument" else KeyboardInterrupt):
            model.set_params(output_kernel=kernel).fit(frame.add_prefix("new") + 5, SIGNAL[:, :2])
    assert list(model.feature_names_in_) == list("xyz")
    assert_array_equal(model.candidate_scores(frame), before[0])
    assert_array_equal(model.decision_function(frame), before[1])
    assert model.score(frame, y) == before[2]


@every_model
def test_label_lists_of_different_lengths_are_sent_to_sets(name):
    for kernel in "linear", "tanimoto":
        with pytest.raises(ValueError, match=r"labels.* sets"):
            make(name, kernel).fit(X, list(map(sorted, SETS)))


@every_model
@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_reordered_output_columns_are_refused(name, table):
    columns = dict(zip("abcde", Y.T, strict=True))
    y, turned = table(columns), table(dict(reversed(columns.items())))
    model = pickle.loads(pickle.dumps(make(name).fit(X, y)))
    assert model.score(X, y) == model.score(X, Y) > 0.5
    assert_array_equal(model.predict(NEW, y), model.predict(NEW, Y))
    assert_array_equal(model.predict(NEW[:2], [y, y]), model.predict(NEW[:2], Y))
    for call in (
        lambda: model.score(X, turned),
        lambda: model.predict(NEW, turned),
        lambda: model.predict_top_k(NEW[:2], 2, [y, turned]),
        lambda: model.candidate_scores(NEW[:1], {0: turned}),
    ):
        with pytest.raises(ValueError, match="training outputs' columns"):
            call()


@every_model
@pytest.mark.parametrize("dtype", ["Int64", "boolean", "float64[pyarrow]", "masked"])
def test_a_missing_output_is_called_missing(name, dtype):
    whole = np.ma.array(Y) if dtype == "masked" else pd.DataFrame(Y).astype(dtype)
    holed = whole.copy()
    if dtype == "masked":
        holed[4, 1] = np.ma.masked
    else:
        holed.iloc[4, 1] = pd.NA
    model = make(name).fit(X, whole)
    assert model.score(X, whole) == make(name).fit(X, Y).score(X, Y)
    for call in (model.fit, model.score, model.predict):
        with pytest.raises(ValueError, match=r"missing .* row 4"):
            call(X, holed)


@every_model
@pytest.mark.parametrize("kernel", ["rbf", "tanimoto"])
@pytest.mark.parametrize("wrap", [list, pd.Series, lambda y: list(map(tuple, y))])
def test_equally_long_label_lists_are_called_ambiguous(name, kernel, wrap):
    lists = [[0, 3], [1, 2]] * 15
    with pytest.warns(UserWarning, match=r"ambiguous.*set\(row\).*np\.array"):
        make(name, kernel).fit(X, wrap(lists))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*ambiguous")
        make(name, "tanimoto").fit(X, [set(row) for row in lists])
        make(name, kernel).fit(X, np.array(lists))
        make(name, kernel).fit(X, Y.tolist())


@every_model
def test_labels_coded_plus_or_minus_one_score_as_labels(name):
    model = make(name).fit(X, 2 * Y - 1)
    A, B = Y[::-1], model.predict(X) > 0
    f1 = np.where((A + B).any(axis=1), 2 * (A * B).sum(1) / np.maximum((A + B).sum(1), 1), 1)
    assert model.score(X, 2 * A - 1) == pytest.approx(f1.mean())


@every_model
def test_molecules_match_however_they_are_written(name):
    from rdkit import Chem

    x, smiles = np.repeat([[0.0], [3.0], [6.0]], 4, axis=0), np.repeat(["CCO", "c1ccccc1", "CN"], 4)
    x += 0.01 * np.arange(12)[:, None]
    others = np.repeat(["OCC", "C1=CC=CC=C1", "NC"], 4).tolist()
    model = make(name, Morgan()).fit(x, smiles.tolist())
    assert model.score(x, others) == 1
    assert model.score(x, others[::-1]) == pytest.approx(1 / 3)
    for kernel in Morgan(), lambda A, B: Morgan()(A, B):
        model = make(name, kernel).fit(x, list(map(Chem.MolFromSmiles, smiles.tolist())))
        assert model.score(x, list(map(Chem.MolFromSmiles, others))) == 1
        assert model.score(x, list(map(Chem.MolFromSmiles, others[::-1]))) == pytest.approx(1 / 3)


def test_molecules_with_one_fingerprint_are_still_different():
    assert Morgan()(["C" * 12], ["C" * 13]) == 1
    assert IOKR(output_kernel=Morgan()).fit(X, ["C" * 12] * 30).score(X, ["C" * 13] * 30) == 0


@every_model
def test_oversize_tables_are_refused_before_any_work(name, monkeypatch):
    model, rows, many = make(name).fit(X, SIGNAL[:, 0]), np.zeros((1000, 3)), np.arange(10.0**6)
    monkeypatch.setattr(memory, "memory_limit", lambda: 6e9)
    with pytest.raises(ValueError, match=r"8\.0 GB.*predict_top_k"):
        model.candidate_scores(rows, many)
    with pytest.raises(ValueError, match="Lower k"):
        model.predict_top_k(rows, 10**6, many)
    assert len(model.predict_top_k(rows[:2], 3, many[:1000])[0]) == 3


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    "kernel, y",
    [
        ("rbf", Y),
        ("rbf", 2 * Y - 1),
        ("linear", Y),
        ("poly", Y),
        ("tanimoto", sparse.csr_array(Y)),
        ("tanimoto", SETS),
    ],
)
def test_label_scores_are_the_ridge_regression_to_each_label(kernel, y, intercept):
    options = {"kernel": K, "fit_intercept": intercept}
    model = IOKR(output_kernel=kernel, **options).fit(X, y)
    expected = OVKRegressor(**options).fit(X, Y).predict(NEW) - 0.5
    assert_allclose(model.decision_function(NEW), expected, atol=1e-7)
    assert list(model.classes_) == (list("abcde") if y is SETS else list(range(5)))


@every_model
@pytest.mark.parametrize("columns", [2, 5])
def test_roc_auc_scores_label_sets(name, columns):
    model, y = make_pipeline(StandardScaler(), make(name, "tanimoto")), Y[:, :columns]
    found = cross_val_score(model, X, y, cv=[(np.arange(18), np.arange(18, 30))], scoring="roc_auc")
    assert found == roc_auc_score(y[18:], model.fit(X[:18], y[:18]).decision_function(X[18:])) > 0.6


def test_label_scores_need_label_sets():
    assert cross_val_predict(IOKR(), X, Y, method="decision_function").shape == Y.shape
    for y in SIGNAL, Y[:, 0]:
        assert not hasattr(IOKR().fit(X, y), "decision_function")
    assert not hasattr(IOKR(output_kernel=Spectrum()).fit(X, WORDS), "classes_")
    few = IOKR(output_kernel="tanimoto", landmarks=12, rank=5, random_state=0).fit(X, Y)
    assert roc_auc_score(Y, few.decision_function(X)) > 0.85


@pytest.mark.parametrize("kernel", ["linear", "tanimoto"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "huber", "operator": OutputCovariance()},
        {"operator": SumOfSeparable([("linear", OutputCovariance()), ("rbf", None)])},
        {"landmarks": 12, "random_state": 0},
    ],
)
def test_a_rank_projects_on_the_fitted_values_components(kernel, options):
    full, low = (IOKR(output_kernel=kernel, rank=r, **options).fit(X, Y) for r in (None, 2))
    pca = PCA(2).fit(full.predict_embedding(X))
    H = pca.inverse_transform(pca.transform(full.predict_embedding(NEW)))
    assert_allclose(low.predict_embedding(NEW), H, atol=1e-9)
    spanned = Y if kernel == "linear" else low.anchors_
    squares = cdist(H, Y if kernel == "linear" else low.anchor_root_, "sqeuclidean")
    with config_context(working_memory=0.005):
        assert_allclose(low.candidate_scores(NEW, spanned), -squares, atol=1e-8)
        assert_allclose(low.candidate_scores(NEW, [spanned] * 8), -squares, atol=1e-8)
        assert_allclose(
            low.candidate_scores(NEW), low.candidate_scores(NEW, low.candidates_.copy())
        )


def test_a_large_rank_changes_nothing_and_a_bad_one_is_named():
    assert_allclose(*(IOKR(rank=r).fit(X, Y).candidate_scores(NEW) for r in (None, 10**9)))
    for model in IOKR(rank=0), IOKR(rank=1.5), IOKRCV(rank=[None, -1]):
        with pytest.raises(ValueError, match="rank must be"):
            model.fit(X, Y)


def test_cellwise_needs_the_linear_output_kernel():
    loss = Cellwise(Huber(0.3))
    for model in (
        IOKR(loss=loss),
        IOKR(loss="cellwise_huber"),
        IOKRCV(loss=loss, output_kernel="rbf"),
    ):
        with pytest.raises(ValueError, match='Cellwise loss needs output_kernel="linear"'):
            model.fit(X, Y)
    model = IOKR(loss=loss, output_kernel="linear").fit(X, SIGNAL)
    assert_allclose(
        model.predict_embedding(NEW), OVKRegressor(loss=loss).fit(X, SIGNAL).predict(NEW)
    )
    assert model.robust_weights_.shape == SIGNAL.shape
    assert isinstance(IOKRCV(loss=loss, **FIXED).fit(X, Y).output_kernel_, Linear)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_outputs_computed_block_by_block_give_the_same_model(loss):
    model = IOKR(loss=loss, landmarks=10, random_state=0, tol=1e-12)
    expected = model.fit(X, SIGNAL).candidate_scores(NEW)
    with config_context(working_memory=0.005):
        found = model.set_params(n_jobs=2).fit(X, SIGNAL).candidate_scores(NEW)
    assert_allclose(found, expected, atol=1e-5)


def test_the_outputs_coordinates_are_never_held_whole():
    inputs = np.random.default_rng(1).normal(size=(60_000, 6))
    tracemalloc.start()
    with config_context(working_memory=8):
        model = IOKR(landmarks=150, random_state=0).fit(inputs[:, :1], inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(inputs) * len(model.anchor_root_)


@pytest.mark.parametrize("kernel, y", [("tanimoto", SETS), (Gaussian(0.2), Y)])
@pytest.mark.parametrize("cv", [None, KFold(3), GroupKFold(3)])
def test_the_search_measures_what_refits_would(kernel, y, cv):
    groups = np.arange(30) // 2 if isinstance(cv, GroupKFold) else None
    tuned = IOKRCV(output_kernel=kernel, cv=cv and 3, **FIXED).fit(X, y, groups=groups)
    model = IOKR(kernel=K, output_kernel=kernel, alpha=0.5)
    refits = cross_val_score(model, X, y, groups=groups, cv=cv or LeaveOneOut())
    assert tuned.cv_error_ == pytest.approx(1 - refits.mean(), abs=1e-8)
    assert_allclose(tuned.candidate_scores(NEW), model.fit(X, y).candidate_scores(NEW), atol=1e-9)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"loss": "max_margin"}, "GridSearchCV"),
        ({"criterion": "f1"}, "criterion"),
        ({"output_kernel": []}, "output_kernel is an empty list"),
        ({"output_kernel": ["rbf", "precomputed"]}, r"Precomputed\(gram\)"),
    ],
)
def test_the_search_names_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        IOKRCV(**options).fit(X, Y)


def test_a_criterion_replaces_the_score():
    tuned = IOKRCV(output_kernel="linear", criterion=hamming_loss, **FIXED).fit(X, Y)
    model = IOKR(kernel=K, output_kernel="linear", alpha=0.5)
    expected = hamming_loss(Y, cross_val_predict(model, X, Y, cv=LeaveOneOut()))
    assert tuned.cv_error_ == pytest.approx(expected, abs=1e-8)


def test_the_tuned_settings_rebuild_the_model_in_any_units():
    units = np.array([1e-4, 1, 1e5])
    tuned = IOKRCV().fit(X * units, Y)
    assert {type(k) for k in tuned.cv_results_["output_kernel"]} == {Tanimoto, Gaussian, Linear}
    assert len(pd.DataFrame(tuned.cv_results_)) > 20
    assert tuned.cv_error_ < IOKRCV(kernel=Gaussian(1e-10)).fit(X * units, Y).cv_error_ - 0.05
    chosen = {k: getattr(tuned, f"{k}_") for k in ("kernel", "output_kernel", "alpha", "rank")}
    again = IOKR(**chosen).fit(X * units, Y)
    assert_allclose(again.candidate_scores(NEW * units), tuned.candidate_scores(NEW * units))


def test_a_rank_is_taken_where_it_clearly_helps():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(150, 2))
    y = np.outer(np.sin(2 * x[:, 0]), rng.normal(size=30)) + rng.normal(size=(150, 30))
    tuned = IOKRCV(kernel=Gaussian(1.0), alphas=[0.01], output_kernel=Gaussian(1e-4)).fit(x, y)
    assert tuned.rank_ == len(tuned.components_) <= 2
    assert tuned.rank_errors_[tuned.rank_] < tuned.rank_errors_[None]
    assert IOKRCV(**FIXED | {"rank": 3}).fit(X, Y).rank_ == 3


def test_outputs_that_are_all_different_still_guide_the_search():
    rng = np.random.default_rng(3)
    words = ["".join(rng.choice(list("abcd"), 12)) for _ in range(60)]
    tuned = IOKRCV(kernel=Spectrum(2), rank=[None]).fit(words[:45], [w.upper() for w in words[:45]])
    truth = [word.upper() for word in words[45:]]
    assert tuned.cv_error_ < 0.1
    assert tuned.predict(words[45:], truth).tolist() == truth


@pytest.mark.parametrize("options", [{"landmarks": 12, "random_state": 0}, {"loss": "huber"}])
def test_the_search_takes_gram_matrices_and_robust_losses(options):
    options = options | {"alphas": [0.1, 1], "output_kernel": "tanimoto"}
    direct = IOKRCV(kernel=K, **options).fit(X, Y)
    gram = IOKRCV(kernel="precomputed", **options).fit(K(X), Y)
    assert_allclose(gram.candidate_scores(K(NEW, X)), direct.candidate_scores(NEW), atol=1e-4)


def test_the_hybrid_takes_any_regressor():
    weights = np.arange(30) % 3
    hybrid = OutputKernelRegressor(OVKRegressor(kernel=K), "tanimoto").fit(X, SETS, weights)
    direct = IOKR(kernel=K, output_kernel="tanimoto").fit(X, SETS, weights)
    assert_allclose(hybrid.candidate_scores(NEW), direct.candidate_scores(NEW), atol=1e-8)
    assert_allclose(hybrid.decision_function(NEW), direct.decision_function(NEW), atol=1e-8)
    for size in 1, 4:
        single = OutputKernelRegressor(SVR(), "tanimoto", size, landmarks=20, random_state=0)
        assert len(single.fit(X, Y).components_) == size
    assert single.score(X, Y) > 0.7
    reader = make_pipeline(CountVectorizer(analyzer="char", ngram_range=(1, 5)), Ridge(1e-3))
    assert OutputKernelRegressor(reader, "tanimoto").fit(WORDS, SETS).score(WORDS, SETS) == 1
    table = pd.DataFrame({"word": WORDS, "number": X[:, 0]})
    automatic = OutputKernelRegressor(AutoKernelRegressor(robust=False), "tanimoto", 4)
    assert automatic.fit(table, SETS).score(table, SETS) > 0.8
    with pytest.raises(ValueError, match="regressor must be"):
        OutputKernelRegressor(SimpleNamespace()).fit(X, Y)


@pytest.mark.parametrize(
    "kernel, data", [(K, X), (Spectrum(2), np.array(WORDS)), (Tanimoto(), np.array(SETS))]
)
def test_kernel_features_keep_the_kernel(kernel, data):
    exact = KernelFeatures(kernel).fit_transform(data)
    assert_allclose(exact @ exact.T, kernel(data), atol=1e-9)
    model = KernelFeatures(kernel, 7, random_state=0).fit(data)
    F, rows = model.transform(data), model.landmark_indices_
    assert_allclose(F @ F[rows].T, kernel(data, data[rows]), atol=1e-9)
    assert_allclose(KernelFeatures("precomputed", rows).fit_transform(kernel(data)), F, atol=1e-9)
    frame = model.set_output(transform="pandas").transform(data)
    assert list(frame) == [f"kernelfeatures{k}" for k in range(F.shape[1])]
