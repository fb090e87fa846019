"""Operator-valued kernels, against a reference that forms the Kronecker product."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from kernelthesis import OVKRegressor, losses
from kernelthesis.benchmarks.measure import peak_bytes
from kernelthesis.kernels import Gaussian, Linear
from kernelthesis.operators import OutputCovariance, Separable, SumOfSeparable
from kernelthesis.reference import operator_reference

KINDS = ["separable", "covariance", "sum"]
LOSSES = [
    losses.Squared(),
    losses.Huber(0.3),
    losses.EpsilonRidge(0.2),
    losses.EpsilonSVR(0.2),
    losses.Power(1),
    losses.Power(1.5),
    losses.Exponential(3.0),
    losses.Insensitive(losses.Huber(0.3), 0.1),
    losses.MoreauEnvelope(losses.EpsilonSVR(0.1), 0.3),
    losses.LipschitzEnvelope(losses.Power(3), 0.2),
]
RBF = Gaussian(gamma=0.5)


def draw(seed, n=12, d=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    Y = 1 + np.sin(X @ rng.normal(size=(2, d))) + 0.2 * rng.normal(size=(n, d))
    root = rng.normal(size=(d, d - 1)) / np.sqrt(d)  # so that A is singular
    return X, Y, rng.uniform(0.5, 2, n), root @ root.T


def operator_of(kind, A):
    two_terms = SumOfSeparable([(RBF, A), (Linear(), None)])
    return {"separable": Separable(A), "covariance": OutputCovariance(), "sum": two_terms}[kind]


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("kind", KINDS)
def test_agrees_with_the_kronecker_reference(kind, loss, intercept):
    X, Y, s, A = draw(LOSSES.index(loss))
    s[-2:] = 0  # these rows are new points for both solvers
    second_moment = np.cov(Y.T, aweights=s, bias=True) if intercept else Y.T * s @ Y / s.sum()
    terms = {
        "separable": [(RBF(X), A)],
        "covariance": [(RBF(X), second_moment)],
        "sum": [(RBF(X), A), (X @ X.T, np.eye(3))],
    }[kind]
    _, expected = operator_reference(terms, Y, loss, 2.0, s, intercept)
    model = OVKRegressor(kernel=RBF, loss=loss, alpha=2.0, fit_intercept=intercept, tol=1e-10)
    model.set_params(operator=operator_of(kind, A)).fit(X, Y, sample_weight=s)
    assert model.dual_gap_ <= 1e-10
    assert_allclose(model.predict(X), expected, atol=1e-3)  # the reference's gap is 1e-8


@pytest.mark.parametrize("kind", KINDS)
def test_500_rows_with_200_outputs_need_little_memory(kind):
    X, Y, _, A = draw(0, n=500, d=200)
    model = OVKRegressor(loss="huber", alpha=10.0, operator=operator_of(kind, A))
    assert peak_bytes(lambda: model.fit(X, Y).predict(X)) < 100e6
    assert model.dual_gap_ <= 1e-6


def test_a_multiple_of_the_identity_only_rescales_alpha():
    X, Y, _, _ = draw(0)
    plain = OVKRegressor(loss="huber", alpha=0.5, tol=1e-12)
    scaled = clone(plain).set_params(alpha=2.0, operator=Separable(4 * np.eye(3)))
    assert_allclose(scaled.fit(X, Y).predict(X), plain.fit(X, Y).predict(X), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_repeat_rows(kind):
    X, Y, _, A = draw(1)
    counts = np.arange(12) % 3
    model = OVKRegressor(loss="huber", operator=operator_of(kind, A), tol=1e-12)
    repeated = clone(model).fit(X.repeat(counts, 0), Y.repeat(counts, 0))
    assert_allclose(model.fit(X, Y, counts).predict(X), repeated.predict(X), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_searches_and_pickles_and_leaves_the_matrix_alone(kind):
    X, Y, _, A = draw(2)
    A.setflags(write=False)
    search = GridSearchCV(OVKRegressor(operator=operator_of(kind, A)), {"alpha": [1e6, 0.1]}, cv=3)
    assert search.fit(X, Y).best_params_ == {"alpha": 0.1}
    assert_allclose(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def test_the_covariance_of_too_many_outputs_is_refused_at_once():
    with pytest.raises(ValueError, match=r"OutputCovariance on 500,000 outputs.*operator=None"):
        OVKRegressor(operator=OutputCovariance()).fit(np.eye(3), np.eye(3, 500_000))


@pytest.mark.parametrize("operator", [Separable(np.zeros((3, 3))), OutputCovariance()])
def test_a_zero_operator_leaves_the_intercept(operator):
    X, Y, _, _ = draw(3)
    Y = Y if isinstance(operator, Separable) else np.full_like(Y, 2.0)
    predicted = OVKRegressor(operator=operator).fit(X, Y).predict(X[:1])
    assert_allclose(predicted[0], Y.mean(axis=0))


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (Separable(np.eye(2)), r"shape \(3, 3\)"),
        (Separable(-np.eye(3)), "not positive semidefinite"),
        (Separable(np.triu(np.ones((3, 3)))), "not symmetric"),
        (Separable(np.full((3, 3), np.nan)), "NaN"),
        (SumOfSeparable([]), "pairs"),
        (SumOfSeparable([RBF, np.eye(3)]), "pairs"),
        ("covariance", "OutputCovariance"),
    ],
)
def test_an_impossible_operator_is_named(operator, message):
    with pytest.raises(ValueError, match=message):
        OVKRegressor(operator=operator).fit(*draw(0)[:2])
