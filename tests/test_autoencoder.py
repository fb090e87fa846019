"""`KernelAutoencoder`, against plain numpy, scikit-learn and its own promises."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import subspace_angles
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA, KernelPCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KernelCenterer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelthesis import KernelAutoencoder
from kernelthesis.kernels import Gaussian, Linear, Polynomial, Precomputed, Spectrum, Tanimoto
from kernelthesis.losses import EpsilonRidge, Huber

CHOSEN = ("feature_kernel", "encoder_kernel", "decoder_kernel", "encoder_alpha", "decoder_alpha")


def helix(n=60, seed=0):
    rng = np.random.default_rng(seed)
    t = rng.uniform(-2, 2, n)
    return np.c_[np.sin(t), np.cos(t), t / 2, t**2 / 4] + 0.1 * rng.normal(size=(n, 4))


X, NEW = helix(), helix(20, seed=1)


def rebuilt(model, rows):
    return model.inverse_transform(model.transform(rows))


@parametrize_with_checks([KernelAutoencoder()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("size", "ceiling"), [(2, 0.74), (5, 0.57), (10, 0.52)])
def test_defaults_beat_pca_on_digits(size, ceiling):
    digits = np.random.default_rng(7).permutation(load_digits().data)
    train, test = digits[:1000], digits[1000:]
    model = KernelAutoencoder(size).fit(train)
    assert (
        -model.score(test)
        < ceiling * np.sum((rebuilt(PCA(size).fit(train), test) - test) ** 2, axis=1).mean()
    )
    assert model.n_iter_ < 30


def test_the_fit_is_a_stationary_point_of_the_stated_objective():
    model = KernelAutoencoder(
        encoder_kernel=Gaussian(1.0),
        decoder_kernel=Gaussian(0.5),
        encoder_alpha=0.3,
        decoder_alpha=0.2,
        tol=1e-13,
    ).fit(X)
    V, K, Z = X - X.mean(axis=0), rbf_kernel(X, gamma=1.0), model.transform(X)

    def objective(coef):
        codes = K @ coef
        solved = np.linalg.solve(rbf_kernel(codes, gamma=0.5) + 0.2 * np.eye(len(X)), V)
        return (0.2 * np.sum(V * solved) + 0.3 * np.sum(coef * codes)) / len(X)

    coef = np.linalg.solve(K, Z)
    assert_allclose(model.loss_curve_[-1], objective(coef), rtol=1e-8)
    for step in 1e-3 * np.random.default_rng(0).normal(size=(10, *coef.shape)):
        assert min(objective(coef + step), objective(coef - step)) > objective(coef)
    assert model.gradient_norm_ < 1e-5
    assert (np.diff(model.loss_curve_) <= 0).all()
    assert len(model.loss_curve_) == model.n_iter_ + 1


def test_errors_in_feature_space_follow_from_the_gram_matrices():
    model = KernelAutoencoder(feature_kernel=Gaussian(0.7)).fit(X)
    G, cross = rbf_kernel(X, gamma=0.7), rbf_kernel(X, NEW, gamma=0.7)
    Z, gamma = model.transform(X), model.decoder_kernel_.gamma
    beta = np.linalg.solve(
        rbf_kernel(Z, gamma=gamma) + model.decoder_alpha_ * np.eye(len(X)),
        rbf_kernel(Z, model.transform(NEW), gamma=gamma),
    )
    expected = 1 - 2 * np.sum(beta * cross, axis=0) + np.sum(beta * (G @ beta), axis=0)
    assert_allclose(model.reconstruction_error(NEW), expected, atol=1e-8)
    nearest = np.argmax(beta.T @ cross, axis=1)
    assert_array_equal(model.inverse_transform(model.transform(NEW), NEW), NEW[nearest])


def test_the_first_kernel_acts_on_the_images():
    common = {"feature_kernel": Gaussian(0.7), "tol": 1e-10}
    implicit = KernelAutoencoder(encoder_kernel=Gaussian(0.4), **common).fit(X)
    explicit = KernelAutoencoder(encoder_kernel=Gaussian(0.4, base=Gaussian(0.7)), **common).fit(X)
    assert_allclose(implicit.transform(NEW), explicit.transform(NEW), atol=1e-6)


def test_linear_layers_give_pca_and_kernel_pca():
    linear = {"encoder_kernel": "linear", "decoder_kernel": "linear", "tol": 1e-13}
    model = KernelAutoencoder(encoder_alpha=1e-6, decoder_alpha=1e-6, **linear).fit(X + 1e4)
    assert_allclose(rebuilt(model, NEW + 1e4), rebuilt(PCA(2).fit(X), NEW) + 1e4, atol=1e-4, rtol=0)
    G, rows = KernelCenterer().fit_transform(rbf_kernel(X, gamma=0.5)), np.arange(len(X))
    codes = KernelAutoencoder(feature_kernel=Precomputed(G), **linear).fit_transform(rows)
    assert (
        subspace_angles(codes, KernelPCA(2, kernel="rbf", gamma=0.5).fit_transform(X)).max() < 1e-5
    )


SETTINGS = [
    {},
    {"encoder_sizes": (3,), "decoder_sizes": (5,), "n_components": 1},
    {"feature_kernel": "rbf"},
    {"encoder_kernel": "linear", "decoder_kernel": "poly"},
    {"loss": "huber"},
    {"loss": "epsilon_svr", "tol": 0.03},
]


@pytest.mark.parametrize("settings", SETTINGS)
def test_refitting_with_the_reported_values_gives_the_same_model(settings):
    model = KernelAutoencoder(**settings).fit(X)
    again = clone(model).set_params(
        **{name: getattr(model, f"{name}_") for name in (*CHOSEN, "loss", "init")}
    )
    assert_allclose(again.fit(X).transform(NEW), model.transform(NEW), atol=1e-9)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(NEW), model.transform(NEW))


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize(("unit", "origin"), [(1e-8, 0), (1e8, 0), (1, 1e6)])
def test_units_and_origin_change_nothing(settings, unit, origin):
    expected = KernelAutoencoder(**settings).fit(X).score(NEW)
    score = KernelAutoencoder(**settings).fit(X * unit + origin).score(NEW * unit + origin)
    assert_allclose(score / (1 if "feature_kernel" in settings else unit**2), expected, rtol=1e-3)


@pytest.mark.parametrize("settings", SETTINGS[:4])
def test_the_order_of_the_rows_changes_nothing(settings):
    forward, backward = (KernelAutoencoder(**settings).fit(rows) for rows in (X, X[::-1]))
    assert_allclose(forward.transform(NEW), backward.transform(NEW), atol=1e-4)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, sparse.csr_array, pd.DataFrame, np.float32])
@pytest.mark.parametrize("feature_kernel", [None, Tanimoto()])
def test_containers_give_the_same_codes(convert, feature_kernel):
    bits = (np.random.default_rng(0).random((40, 200)) < 0.04).astype(int)
    bits.flags.writeable = False
    model = KernelAutoencoder(feature_kernel=feature_kernel)
    assert_allclose(model.fit_transform(convert(bits)), model.fit_transform(bits), atol=1e-6)


@pytest.mark.parametrize(
    "rows", [X[:1], X[:2], np.ones((5, 3)), np.zeros((5, 3)), np.repeat(X[:3], 4, axis=0), X[:, :1]]
)
@pytest.mark.parametrize("settings", SETTINGS)
def test_degenerate_data_is_rebuilt(rows, settings):
    model = KernelAutoencoder(**settings).fit(rows)
    assert model.transform(rows).shape == (len(rows), model.n_components)
    baseline = 1 if "feature_kernel" in settings else rows.var(axis=0).sum()
    assert -model.score(rows) <= 0.3 * baseline + 1e-20


def test_anomalies_have_the_largest_errors():
    odd = np.random.default_rng(2).uniform(-1, 1, size=(20, 4))
    errors = KernelAutoencoder(1).fit(X).reconstruction_error(np.vstack([NEW, odd]))
    assert roc_auc_score(np.repeat([0, 1], 20), errors) > 0.95


def test_strings_and_graphs_come_back_as_themselves():
    words = ["banana", "bandana", "cherry", "sherry", "lemon", "melon"]
    model = KernelAutoencoder(5, feature_kernel=Spectrum(2)).fit(words)
    assert list(rebuilt(model, words)) == words

    def same_degrees(A, B):
        return np.array([[np.dot(degrees(a), degrees(b)) for b in B] for a in A])

    def degrees(graph):
        return np.bincount([d for _, d in graph.degree], minlength=9)

    graphs = [make(n) for make in (nx.path_graph, nx.star_graph, nx.wheel_graph) for n in (5, 8)]
    model = KernelAutoencoder(5, feature_kernel=same_degrees).fit(graphs)
    assert all(a is b for a, b in zip(rebuilt(model, graphs), graphs, strict=True))


@pytest.mark.parametrize("loss", [Huber(1e6), EpsilonRidge(0.0)])
def test_the_limits_of_the_robust_losses_are_the_squared_loss(loss):
    common = {"encoder_kernel": Gaussian(), "tol": 1e-9}
    plain, robust = (KernelAutoencoder(loss=f, **common).fit(X) for f in ("squared", loss))
    assert_allclose(rebuilt(robust, NEW), rebuilt(plain, NEW), atol=1e-3)
    assert robust.dual_gap_ < 1e-9


@pytest.mark.parametrize("loss", ["huber", "epsilon_svr"])
def test_robust_losses_ignore_corrupted_rows(loss):
    dirty = np.vstack([X, 50 + 50 * np.random.default_rng(3).normal(size=(6, 4))])
    clean = -KernelAutoencoder(1).fit(X).score(NEW)
    model = KernelAutoencoder(1, loss=loss).fit(dirty)
    assert -model.score(NEW) < 1.5 * clean < -KernelAutoencoder(1).fit(dirty).score(NEW) / 3
    assert model.robust_weights_[60:].max() < 0.1 * np.median(model.robust_weights_[:60])


def test_an_insensitive_loss_keeps_only_the_rows_outside_the_tube():
    model = KernelAutoencoder(1, loss=EpsilonRidge(0.25), tol=1e-8).fit(X)
    assert_array_equal(model.support_, np.flatnonzero(model.reconstruction_error(X) > 0.25**2))
    assert 0 < len(model.centres_[-1]) == len(model.support_) < len(X) / 2
    empty = KernelAutoencoder(1, loss=EpsilonRidge(100.0)).fit(X)
    assert_allclose(rebuilt(empty, NEW), np.tile(X.mean(axis=0), (20, 1)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"encoder_sizes": (3, 0)}, "encoder_sizes"),
        ({"encoder_alpha": 0}, "encoder_alpha"),
        ({"decoder_alpha": (1.0, 1.0)}, "decoder_alpha has 2 entries for 1"),
        ({"decoder_kernel": rbf_kernel}, "known derivative"),
        ({"decoder_kernel": Gaussian(base=Polynomial(2, 1.0))}, "no base"),
        ({"encoder_kernel": "gauss"}, "encoder_kernel"),
        ({"feature_kernel": lambda A, B: -A @ B.T}, "positive semidefinite"),
        ({"loss": "max_margin"}, "IOKR only"),
        ({"init": "random"}, "init"),
        ({"tol": -1}, "tol"),
    ],
)
def test_impossible_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        KernelAutoencoder(**settings).fit(X)


@pytest.mark.parametrize("name", ["feature_kernel", "encoder_kernel", "decoder_kernel"])
def test_an_overflowing_kernel_is_named(name):
    with pytest.raises(ValueError, match="overflows"):
        KernelAutoencoder(**{name: Polynomial(9, 1.0)}).fit(1e60 * X)


def test_a_pipeline_scores_with_routing_and_weights_count():
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(KernelAutoencoder()).fit(X)
        assert pipeline.score(NEW) == pipeline[0].score(NEW)
    weighted = pipeline[0].score(NEW[:3], sample_weight=[2, 1, 0])
    assert_allclose(weighted, pipeline[0].score(NEW[[0, 0, 1]]))


def test_impossible_data_is_named():
    with pytest.raises(ValueError, match="Give a feature_kernel"):
        KernelAutoencoder().fit(["banana", "cherry"])
    with pytest.raises(ValueError, match="landmarks"):
        KernelAutoencoder().fit(np.zeros((1_000_000, 1)))
    with pytest.raises(ValueError, match="Z has 3 columns"):
        KernelAutoencoder().fit(X).inverse_transform(np.zeros((2, 3)))


def test_running_out_of_iterations_warns_and_shows_progress(capsys):
    with pytest.warns(ConvergenceWarning, match="gradient norm"):
        model = KernelAutoencoder(max_iter=2, verbose=True).fit(X)
    assert "2/2" in capsys.readouterr().err
    assert -model.score(NEW) < NEW.var(axis=0).sum() / 5


def test_the_model_owns_its_data_and_predicts_in_batches():
    rows = X.copy()
    model = KernelAutoencoder(feature_kernel=Linear()).fit(rows)
    expected = rebuilt(model, NEW), model.reconstruction_error(NEW)
    rows[:] = 0
    with config_context(working_memory=0.001):
        assert_array_equal(rebuilt(model, NEW), expected[0])
        assert_allclose(model.reconstruction_error(NEW), expected[1])


def test_a_search_tunes_the_default_kernels():
    pipeline = make_pipeline(StandardScaler(), KernelAutoencoder(1)).set_output(transform="pandas")
    grid = {"kernelautoencoder__encoder_kernel__gamma": [1e3, 0.1]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(X)
    assert search.best_estimator_[-1].encoder_kernel_.gamma == 0.1
    assert list(search.transform(NEW).columns) == ["kernelautoencoder0"]
