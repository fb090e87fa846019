"""`DeepIOKR`, against scikit-learn's kernel ridge and the autoencoder that shares its layers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelthesis import DeepIOKR, KernelAutoencoder
from kernelthesis.kernels import Gaussian, Precomputed, Spectrum, Tanimoto

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(60, 3)), rng.normal(size=(15, 3))


def truth(rows):
    return np.c_[np.sin(rows[:, 0] + rows[:, 1]), np.abs(rows[:, 0] + rows[:, 1])]


Y = truth(X) + 0.1 * rng.normal(size=(60, 2))


@parametrize_with_checks([DeepIOKR(hidden_sizes=(2,))])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_predicting_the_inputs_is_autoencoding():
    same = {"encoder_alpha": 0.3, "decoder_alpha": 0.1}
    model, other = (
        DeepIOKR((4, 2), **same).fit(X, X),
        KernelAutoencoder(2, encoder_sizes=(4,), **same),
    )
    assert_allclose(model.transform(NEW), other.fit(X).transform(NEW), atol=1e-6)


def test_candidates_are_scored_by_their_distance_from_a_ridge_regression_on_the_codes():
    model = DeepIOKR((2,), output_kernel=Gaussian(0.5)).fit(X, Y)
    ridge = KernelRidge(kernel="rbf", gamma=model.decoder_kernel_.gamma, alpha=model.decoder_alpha_)
    beta = ridge.fit(model.transform(X), np.eye(60) - 1 / 60).predict(model.transform(NEW)) + 1 / 60
    candidates = truth(NEW)
    norms = np.sum(beta @ rbf_kernel(Y, gamma=0.5) * beta, axis=1, keepdims=True)
    scores = 2 * beta @ rbf_kernel(Y, candidates, gamma=0.5) - norms - 1
    assert_allclose(model.candidate_scores(NEW, candidates), scores, atol=1e-6)
    assert_array_equal(model.predict(NEW, candidates), candidates[scores.argmax(axis=1)])
    best = model.predict_top_k(NEW, 3, candidates)
    assert_array_equal(best, candidates[np.argsort(-scores, axis=1)[:, :3]])


@pytest.mark.parametrize("landmarks", [None, 20])
def test_a_precomputed_input_kernel_gives_the_same_folds(landmarks):
    common = {"landmarks": landmarks, "random_state": 0}
    gram = rbf_kernel(X, gamma=0.2)
    scores = [
        cross_val_score(DeepIOKR((2,), encoder_kernel=kernel, **common), rows, Y, cv=2)
        for kernel, rows in [
            (Gaussian(0.2), X),
            ("precomputed", gram),
            (Precomputed(gram), np.arange(60)),
        ]
    ]
    assert_allclose(scores[1:], [scores[0], scores[0]])
    assert scores[0].min() > 0.3


def test_reported_values_units_and_containers_change_nothing():
    model = DeepIOKR((3, 2)).fit(X, Y)
    expected = model.predict_embedding(NEW)
    names = ["output_kernel", "encoder_kernel", "decoder_kernel", "encoder_alpha", "decoder_alpha"]
    again = clone(model).set_params(**{name: getattr(model, f"{name}_") for name in names})
    assert_allclose(again.fit(sparse.csr_array(X), Y.tolist()).predict_embedding(NEW), expected)
    scaled = DeepIOKR((3, 2)).fit(1e8 * X, 1e-8 * Y).predict_embedding(1e8 * NEW)
    assert_allclose(1e8 * scaled, expected, atol=1e-5)


def test_strings_map_to_sets():
    words = ["banana", "bandana", "cabana", "cherry", "sherry", "merry"]
    tags = 3 * [{"a", "n"}] + 3 * [{"e", "r"}]
    model = DeepIOKR(encoder_kernel=Gaussian(base=Spectrum(2)), output_kernel=Tanimoto())
    assert model.fit(words, tags).score(["savanna", "ferry"], tags[2:4]) == 1


def test_single_and_constant_outputs():
    assert DeepIOKR().fit(X, Y[:, 0]).predict(NEW).shape == (15,)
    assert_allclose(DeepIOKR().fit(X, np.full(60, 3.0)).predict_embedding(NEW), 3.0)


def test_noise_is_not_learnt():
    noise = np.random.default_rng(1).normal(size=(60, 2))
    assert DeepIOKR().fit(X, noise).predict_embedding(NEW).var(axis=0).max() < 0.1


def test_huber_ignores_corrupted_outputs():
    dirty = Y + 100 * (np.arange(60) < 5)[:, None]
    errors = [
        np.mean((DeepIOKR((2,), loss=loss).fit(X, y).predict_embedding(NEW) - truth(NEW)) ** 2)
        for loss, y in [("squared", Y), ("huber", dirty), ("squared", dirty)]
    ]
    assert errors[1] < 3 * errors[0] < errors[2] / 10


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="hidden_sizes is empty"):
        DeepIOKR(()).fit(X, Y)
    with pytest.raises(ValueError, match="60 rows and y has 59"):
        DeepIOKR().fit(X, Y[1:])
    with pytest.raises(ValueError, match="square"):
        DeepIOKR(encoder_kernel="precomputed").fit(X, Y)
