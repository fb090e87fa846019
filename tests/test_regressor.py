"""What is particular to `OVKRegressor`: its fitted attributes, defaults and Gram inputs."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelthesis import OVKRegressor
from kernelthesis.kernels import Gaussian, Integral, Linear, Polynomial, Precomputed
from kernelthesis.losses import EpsilonSVR, Huber, Insensitive, RadialLoss
from kernelthesis.operators import SumOfSeparable

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
Y = np.sin(X[:, :2]) + 0.1 * rng.standard_t(2, size=(60, 2))
NAMES = ["squared", "huber", "epsilon_ridge", "epsilon_svr", "power", "exponential"]


@parametrize_with_checks([OVKRegressor(), OVKRegressor(loss="huber")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("loss", NAMES)
def test_attributes_describe_the_model(loss):
    model = OVKRegressor(loss=loss, alpha=0.1, tol=1e-12).fit(X, Y)
    fitted = model.kernel_(X, X) @ model.dual_coef_ + model.intercept_
    assert_allclose(model.predict(X), fitted, atol=1e-12)
    assert_array_equal(model.support_, np.flatnonzero(model.dual_coef_.any(axis=1)))
    missed = np.linalg.norm(Y - fitted, axis=1) > 1e-4  # f′(t)/t has no value at t = 0
    pulls = model.robust_weights_[:, None] * (Y - fitted)
    assert_allclose(0.1 * model.dual_coef_[missed], pulls[missed], atol=1e-5)
    again = OVKRegressor(kernel=model.kernel_, loss=model.loss_, alpha=0.1, tol=1e-12).fit(X, Y)
    assert_array_equal(again.dual_coef_, model.dual_coef_)


@pytest.mark.parametrize("loss", NAMES)
def test_weights_are_repeats_defaults_included(loss):
    weights = np.arange(60) % 3
    order = np.random.default_rng(1).permutation(np.repeat(np.arange(60), weights))
    model = OVKRegressor(loss=loss, tol=1e-12)
    assert_allclose(
        model.fit(X, Y, weights).predict(X), model.fit(X[order], Y[order]).predict(X), atol=1e-5
    )


@pytest.mark.parametrize("scale", [1e-30, 1e-8, 1e8, 1e30])
@pytest.mark.parametrize(
    ("loss", "power"), [("huber", 0), ("epsilon_ridge", 0), ("epsilon_svr", -1)]
)
def test_units_do_not_matter(loss, power, scale):
    expected = OVKRegressor(loss=loss, tol=1e-10).fit(X, Y).predict(X)
    model = OVKRegressor(loss=loss, alpha=scale**power, tol=1e-10).fit(X / scale, Y * scale)
    assert_allclose(model.predict(X / scale) / scale, expected, atol=1e-5)


@pytest.mark.parametrize("landmarks", [None, 10])
def test_a_linear_model_far_from_the_origin(landmarks):
    far = X + 1e8
    model = OVKRegressor(kernel="linear", landmarks=landmarks, random_state=0).fit(far, Y)
    assert_allclose(model.predict(far), Ridge().fit(far - 1e8, Y).predict(far - 1e8), atol=1e-7)


@pytest.mark.parametrize("landmarks", [None, 20])
@pytest.mark.parametrize("loss", ["huber", "epsilon_svr"])
def test_the_size_of_an_outlier_does_not_matter(loss, landmarks):
    model = OVKRegressor(loss=loss, alpha=0.1, landmarks=landmarks, random_state=0)
    fits = [
        model.fit(X, Y + size * (np.arange(60) < 6)[:, None]).predict(X) for size in (1e4, 1e13)
    ]
    assert_allclose(*fits, atol=5e-3)


@pytest.mark.parametrize("landmarks", [None, 20])
@pytest.mark.parametrize("loss", NAMES)
def test_an_exact_fit_reports_no_gap(loss, landmarks):
    model = OVKRegressor(loss=loss, landmarks=landmarks).fit(X, np.full(60, 0.1))
    assert (model.dual_gap_, model.intercept_, len(model.support_)) == (0, 0.1, 0)
    assert_array_equal(model.predict(X), 0.1)


def test_rows_inside_the_tube_leave_the_support():
    model = OVKRegressor(loss=EpsilonSVR(0.3), tol=1e-10).fit(X, Y)
    inside = np.linalg.norm(Y - model.predict(X), axis=1) < 0.3 - 1e-4
    assert inside.sum() > 10
    assert not model.dual_coef_[inside].any()


@pytest.mark.parametrize("landmarks", [None, 15])
def test_three_ways_to_give_a_gram_matrix(landmarks):
    K = Gaussian(0.3)(X)
    K.flags.writeable = False
    options = {"loss": Huber(0.2), "landmarks": landmarks, "random_state": 0, "tol": 1e-12}
    expected = cross_val_score(OVKRegressor(kernel=Gaussian(0.3), **options), X, Y, cv=3)
    for kernel, data in [
        ("precomputed", K),
        (Precomputed(K), np.arange(60)),
        (lambda A, B: K[np.ix_(A, B)], list(range(60))),
    ]:
        scores = cross_val_score(OVKRegressor(kernel=kernel, **options), data, Y, cv=3)
        assert_allclose(scores, expected, atol=1e-6)


def test_a_users_loss_needs_three_methods():
    class HalfSquare(RadialLoss):
        def value(self, t):
            return t**2 / 4

        def slope(self, t):
            return t / 2

        def conjugate(self, s):
            return s**2

    fitted = OVKRegressor(loss=HalfSquare()).fit(X, Y).predict(X)
    assert_allclose(fitted, OVKRegressor(alpha=2).fit(X, Y).predict(X), atol=1e-9)


def test_set_params_leaves_the_users_objects_alone():
    kernel = Gaussian(1.0)
    model = OVKRegressor(kernel=kernel).set_params(kernel__gamma=2.0, loss="huber", loss__kappa=3.0)
    assert (kernel.gamma, model.kernel.gamma, model.loss.kappa) == (1, 2, 3)


@pytest.mark.parametrize("landmarks", [None, 20])
def test_running_out_of_steps_warns_with_the_gap(landmarks):
    model = OVKRegressor(loss="epsilon_svr", max_iter=3, landmarks=landmarks, random_state=0)
    with pytest.warns(ConvergenceWarning, match="duality gap") as caught:
        model.fit(X, Y)
    assert f"{model.dual_gap_:.2g}" in str(caught[0].message)
    assert model.score(X, Y) > 0.5


def test_prediction_runs_in_batches():
    sizes = []

    def kernel(A, B):
        sizes.append(len(A) * len(B))
        return A @ B.T

    model = OVKRegressor(kernel=kernel).fit(X, Y)
    many = np.tile(X, (100, 1))
    with sklearn.config_context(working_memory=0.5):
        assert_allclose(model.predict(many)[-60:], model.predict(X))
    assert 8 * max(sizes) <= 2**19


def test_a_name_inside_an_envelope_gets_the_usual_default():
    nested = OVKRegressor(loss=Insensitive("huber", 0.1)).fit(X, Y).loss_.loss
    assert nested.kappa == OVKRegressor(loss="huber").fit(X, Y).loss_.kappa


@pytest.mark.parametrize(
    ("given", "path", "expected"),
    [
        ({"kernel": Integral("rbf")}, "kernel__kernel__gamma", {"kernel": Integral(Gaussian(2))}),
        (
            {"kernel": Gaussian(base="poly")},
            "kernel__base__degree",
            {"kernel": Gaussian(base=Polynomial(2))},
        ),
        ({"loss": Insensitive("huber")}, "loss__loss__kappa", {"loss": Insensitive(Huber(2))}),
        ({"kernel": RBF(1.0)}, "kernel__length_scale", {"kernel": Gaussian(1 / 8)}),
    ],
)
def test_a_search_reaches_every_depth(given, path, expected):
    before = repr(given)
    model = OVKRegressor(**given).set_params(**{path: 2}).fit(X, Y)
    assert_allclose(model.predict(X), OVKRegressor(**expected).fit(X, Y).predict(X), atol=1e-10)
    assert repr(given) == before


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": 2 * Linear()},
        {"kernel": Linear() + Gaussian()},
        {"operator": SumOfSeparable([("rbf", None), ("linear", np.ones((2, 2)))])},
    ],
)
def test_a_linear_term_far_from_the_origin(options):
    near, far = (OVKRegressor(**options).fit(A, Y).predict(A) for A in (X, X + 1e8))
    assert_allclose(far, near, atol=1e-6)


@pytest.mark.parametrize("size", [1e3, 1e30])
def test_an_unconverged_fit_is_usable_among_gross_outliers(size):
    wrong = Y.copy()
    wrong[:4] = size * X[:4, 1:]
    options = {"kernel": "linear", "loss": Huber(0.3)}
    with pytest.warns(ConvergenceWarning):
        model = OVKRegressor(alpha=1e-15, tol=0, **options).fit(X, wrong)
    expected = OVKRegressor(alpha=1e-4, **options).fit(X, wrong).predict(X)
    assert_allclose(model.predict(X), expected, atol=0.01)


@pytest.mark.parametrize("alpha", [1e-14, 1e-15, 1e-16])
def test_a_rescue_that_is_cut_short_beats_a_constant(alpha):
    wrong = Y.copy()
    wrong[:4] = 1e30 * X[:4, 1:]
    model = OVKRegressor(kernel="linear", loss=Huber(0.3), alpha=alpha, max_iter=100, tol=0)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, wrong)
    assert model.score(X[4:], Y[4:]) > 0


@pytest.mark.parametrize("landmarks", [None, 10])
def test_a_kernel_that_overflows_is_named(landmarks):
    with pytest.raises(ValueError, match="overflows on X"):
        OVKRegressor(kernel=Polynomial(gamma=1e200), landmarks=landmarks).fit(X, Y)


@pytest.mark.parametrize("items", [["ab", "cd"], [{1}, {2}], pd.Series(["ab", "cd"])])
def test_objects_under_a_kernel_on_vectors_get_a_remedy(items):
    with pytest.raises(ValueError, match="Spectrum"):
        OVKRegressor().fit(items, [0, 1])
