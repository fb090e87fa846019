"""Random convex problems end with a true certificate, or with a ConvergenceWarning.

They warn only if they are too ill conditioned for double precision. `make stress` draws 2,000.
"""

import os
import time
import warnings

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from kernelthesis import OVKRegressor, kernels, losses, operators

N_PROBLEMS = int(os.environ.get("KERNELTHESIS_PROBLEMS", "60"))
EPS = np.finfo(float).eps


def pick(rng, *options):
    return options[rng.integers(len(options))]


def decades(rng, low, high, size=None):
    return 10 ** rng.uniform(low, high, size)


def draw_loss(rng, unit):
    """Return a loss for outputs of size `unit`, and the slope that it has there."""
    length = unit * decades(rng, -2, 0.3)
    p = pick(rng, 1.0, 1.0, 1.01, 1.1, 1.5, 3.0)
    loss, slope = pick(
        rng,
        (losses.Squared(), unit),
        (losses.Huber(pick(rng, length, length, None)), unit),
        (losses.EpsilonRidge(pick(rng, length, length, None)), unit),
        (losses.EpsilonSVR(pick(rng, length, length, None)), 1.0),
        (losses.Power(p), unit ** (p - 1)),
        (losses.Exponential(pick(rng, unit * decades(rng, -0.5, 1), None)), 1.0),
    )
    return pick(
        rng,
        *[loss] * 5,
        losses.Insensitive(loss, unit * decades(rng, -2, 0)),
        losses.MoreauEnvelope(loss, unit / slope * decades(rng, -3, 1)),
        losses.LipschitzEnvelope(loss, slope * decades(rng, -1, 1)),
    ), slope


def draw_operator(rng, d):
    def matrix():
        F = rng.normal(size=(d, rng.integers(1, d + 2)))
        return operators.Separable(F @ F.T / F.shape[1])

    terms = [(kernels.Gaussian(), matrix()), (kernels.Laplacian(), matrix())]
    return pick(rng, *[None] * 6, matrix(), matrix(), operators.SumOfSeparable(terms))


def draw_problem(seed):
    """Return an estimator, its inputs, outputs and weights."""
    rng = np.random.default_rng(seed)
    n, d = pick(rng, 1, 2, 3, 8, 20, 20, 50, 50, 90, 220), pick(rng, 1, 1, 1, 2, 3, 6, 40)
    X = rng.normal(size=(n, pick(rng, 1, 2, 5, 20)))
    if rng.random() < 0.25:
        X = X[rng.integers(n, size=n)]
    signal = X @ rng.normal(size=(X.shape[1], d)) / np.sqrt(X.shape[1])
    Y = pick(rng, signal, np.sin(2 * signal), np.sign(signal))
    Y = Y + pick(rng, 0, 0.01, 0.3, 0.3) * rng.standard_t(3, size=(n, d))
    if rng.random() < 0.3:
        wrong = rng.random(n) < 0.1
        Y[wrong] += decades(rng, 0.5, 9) * rng.normal(size=(wrong.sum(), d))
    intercept = bool(rng.integers(2))
    unit = pick(rng, 1.0, decades(rng, -8, 8), 1e-8, 1e8)
    Y = unit * (Y / np.sqrt(d) + intercept * pick(rng, 0, 3, 1e4))

    weights = pick(rng, np.ones(n), np.ones(n), rng.integers(3, size=n), decades(rng, -4, 4, n))
    weights[0] = weights[0] or 1
    loss, slope = draw_loss(rng, unit)
    kernel = pick(rng, "rbf", "rbf", "laplacian", "linear", kernels.Polynomial(2))
    operator = draw_operator(rng, d)
    if rng.random() < 0.05:
        operator = operators.OutputCovariance()
    # The penalty is mostly drawn in the problem's own units, and sometimes with no regard to them.
    alpha = decades(rng, -5, 2) * (slope / unit if rng.random() < 0.9 else 1.0)
    if kernel == "linear":
        size = pick(rng, 1.0, 1e-8, 1e8)
        X, alpha = size * X, size**2 * alpha
    options = {"alpha": alpha, "operator": operator, "fit_intercept": intercept}
    return OVKRegressor(kernel=kernel, loss=loss, **options), X, Y, weights


def objectives(model, X, Y, weights):
    """Return P, P + D and what rounding may add to that, from the fitted attributes alone."""
    kept = weights > 0
    X, Y, s = X[kept], Y[kept].astype(np.longdouble), weights[kept]
    coef = model.dual_coef_[kept].astype(np.longdouble)
    fitted, reach = 0, 0
    for kernel, A in operators.separable_terms(model.kernel_, model.operator_):
        K, A = kernel(X), np.eye(Y.shape[1]) if A is None else A
        fitted, reach = fitted + K @ coef @ A, reach + np.abs(K) @ np.abs(coef) @ np.abs(A)
    W, Y_centred, loss = model.alpha * coef, Y - model.intercept_, model.loss_
    t, pull = (np.linalg.norm(M, axis=1).astype(float) for M in (Y_centred - fitted, W))
    if model.fit_intercept:
        assert np.linalg.norm(W.sum(axis=0)) <= 1e-12 * pull.sum()
    penalty = (W * fitted).sum() / 2
    primal = s @ loss.value(t) + penalty
    dual = penalty - (W * Y_centred).sum() + s @ loss.conjugate(pull / s * (1 - 32 * EPS))
    # Double precision knows each residual only to the last places of the terms that it adds up.
    blur = EPS * (64 * np.linalg.norm(Y, axis=1) + 4 * np.linalg.norm(reach, axis=1)).astype(float)
    rounding = s @ (loss.value(t) - loss.value(np.maximum(t - blur, 0))) + 2 * pull @ blur
    return float(primal), float(primal + dual), float(rounding)


def excess_over_an_easier_fit(model, X, Y, weights, primal):
    """Return by how much a well-conditioned fit beats a fit whose spectrum was clipped.

    Such a fit keeps no dual variables, so its gap cannot be recomputed from its attributes.
    """
    number = condition(model, X, Y, weights)
    assert number > 1e9
    rival = clone(model).set_params(alpha=model.alpha * number / 1e9)
    with warnings.catch_warnings(action="ignore"):
        rival.fit(X, Y, sample_weight=weights)
    return max(primal - objectives(rival.set_params(alpha=model.alpha), X, Y, weights)[0], 0)


def fit_and_check(model, X, Y, weights):
    """Return whether the fit warned, after checking all that it claims."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The model is a constant")  # true, and still optimal
        predictions = model.fit(X, Y, sample_weight=weights).predict(X)
    assert np.isfinite(predictions).all() and np.isfinite(model.robust_weights_).all()
    assert not model.dual_coef_[weights == 0].any()
    assert model.dual_gap_ >= 0
    if not caught:
        primal, gap, rounding = objectives(model, X, Y, weights)
        assert model.dual_gap_ <= model.tol
        allowed = (model.dual_gap_ + 1e-9) * primal + rounding
        if gap > allowed and model.kernel == "linear":
            gap = excess_over_an_easier_fit(model, X, Y, weights, primal)
        assert -rounding - 1e-12 * primal <= gap <= allowed
    return bool(caught)


def condition(model, X, Y, weights):
    """Bound the condition number of the ridge problem that has the fit's row weights."""
    terms = operators.separable_terms(model.kernel_, model.operator_)
    size = sum(k(X).diagonal() * (1 if A is None else np.linalg.norm(A, 2)) for k, A in terms)
    t = np.linalg.norm(Y - model.fit_intercept * np.median(Y, axis=0), axis=1)
    with np.errstate(all="ignore"):
        w = np.fmax(model.robust_weights_, model.loss_.slope(t) / t)
        return np.nansum(weights * w * size) / model.alpha


def test_random_problems_are_certified_unless_rounding_forbids_it():
    warned, slowest = {}, (0.0, 0)
    for seed in range(N_PROBLEMS):
        problem, start = draw_problem(seed), time.process_time()
        try:
            if fit_and_check(*problem):
                warned[seed] = condition(*problem)
                print(f"seed {seed}: gap {problem[0].dual_gap_:.0e}, condition {warned[seed]:.0e}")
        except Exception as error:
            error.add_note(f"in draw_problem({seed})")
            raise
        slowest = max(slowest, (round(time.process_time() - start, 1), seed))
    print(f"{len(warned)} of {N_PROBLEMS} warned. The slowest, as (seconds, seed): {slowest}")
    # Beyond this, rounding in the product with K alone exceeds the tolerance of 1e-6.
    assert [seed for seed, number in warned.items() if number < 1e-6 / EPS] == []
