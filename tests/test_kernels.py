"""Kernels against scikit-learn and brute force, on data as users have it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import pairwise

from kernelthesis.kernels import (
    Gaussian,
    Integral,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    Precomputed,
    Spectrum,
    Tanimoto,
    as_kernel,
)

rng = np.random.default_rng(0)
A, B = rng.integers(0, 200, (150, 40)), rng.integers(0, 200, (9, 40))
A[rng.random(A.shape) < 0.97] = 0  # sparse enough to stay sparse
ON_VECTORS = [
    Linear(),
    Gaussian(),
    Laplacian(),
    Matern(),
    Matern(0.5),
    Matern(1.5, base="tanimoto"),
    Polynomial(),
    Tanimoto(),
    Tanimoto(min_max=True),
    Gaussian(base=Tanimoto()),
    Gaussian(base=Polynomial(2)),
    Integral(Laplacian()),
    (Gaussian() + 2 * Laplacian()) * Tanimoto(),
]
CONTAINERS = [
    np.ndarray.tolist,
    np.uint8,
    np.float32,
    pd.DataFrame,
    sparse.coo_matrix,
    np.asfortranarray,
]


@pytest.mark.parametrize(
    ("kernel", "oracle"),
    [
        (Linear(), pairwise.linear_kernel),
        (Gaussian(1e-6), lambda A, B: pairwise.rbf_kernel(A, B, 1e-6)),
        (Laplacian(1e-3), lambda A, B: pairwise.laplacian_kernel(A, B, 1e-3)),
        (Polynomial(2, 1e-4, 0.5), lambda A, B: pairwise.polynomial_kernel(A, B, 2, 1e-4, 0.5)),
    ],
)
def test_matches_scikit_learn(kernel, oracle):
    assert_allclose(kernel(A, B), oracle(A, B))
    assert_allclose(kernel(A), oracle(A, A))


@pytest.mark.parametrize("kernel", ON_VECTORS, ids=repr)
def test_gram_is_consistent_and_positive_semidefinite(kernel):
    kernel = pickle.loads(pickle.dumps(clone(kernel).resolve(A)))
    K = kernel(A)
    assert_array_equal(K, K.T)
    assert_allclose(K, kernel(A, A), atol=1e-12)
    assert_allclose(kernel.diag(A), K.diagonal())
    assert np.linalg.eigvalsh(K)[0] > -1e-12 * K.trace()


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("kernel", ON_VECTORS, ids=repr)
def test_containers_give_the_same_gram(kernel, container):
    expected, resolved = kernel.resolve(A)(A, B), kernel.resolve(container(A))
    assert_allclose(resolved(container(A), container(B)), expected, atol=1e-12)
    assert_allclose(resolved(container(A), B), expected, atol=1e-12)


@pytest.mark.parametrize("kernel", ON_VECTORS, ids=repr)
def test_defaults_ignore_order_and_count_weights_as_repeats(kernel):
    X, weights = rng.random((700, 4)), rng.integers(1, 4, 700)
    repeated = rng.permutation(np.repeat(X, weights, axis=0))
    assert_allclose(kernel.resolve(X, weights)(X[:5]), kernel.resolve(repeated)(X[:5]))


@pytest.mark.parametrize("kernel", [Gaussian(), Laplacian(), Gaussian(base=Linear())], ids=repr)
@pytest.mark.parametrize(("scale", "offset"), [(2.0**-40, 0), (2.0**40, 0), (1, 2.0**40)])
def test_defaults_follow_units_and_origin(kernel, scale, offset):
    moved = scale * A + offset
    assert_allclose(kernel.resolve(moved)(moved), kernel.resolve(A)(A), atol=1e-12)


def test_default_bandwidth_survives_outliers_and_ties():
    X = rng.normal(size=(200, 2))
    assert (
        0.5
        < Gaussian().resolve(np.vstack([X, X[:10] * 1e9])).gamma / Gaussian().resolve(X).gamma
        < 1
    )
    assert Gaussian().resolve([[0.0]] * 95 + [[2.0]] * 5).gamma == 0.25
    assert Gaussian().resolve([[3.0]] * 4).gamma == 1


def test_spectrum_counts_matching_substrings():
    words = ["abab", "ba", "", "b", "ééba"]

    def count(s, t):
        return (s == t and len(s) < 2) + sum(
            s[i : i + 2] == t[j : j + 2] for i in range(len(s) - 1) for j in range(len(t) - 1)
        )

    expected = [[count(s, t) for t in words] for s in words]
    for form in (
        words,
        np.array(words),
        pd.Series(words),
        pd.DataFrame(words),
        list(map(tuple, words)),
    ):
        assert_array_equal(Spectrum(2)(form, form), expected)
    assert_array_equal(Spectrum(2).diag(words), np.diagonal(expected))
    assert_array_equal(Spectrum(9)(words), np.eye(5))


def test_tanimoto_is_jaccard_on_sets_and_bits():
    sets = [{0, 1}, {1, 2, 3}, set(), frozenset({3})]
    expected = [[len(a & b) / len(a | b) if a | b else 1 for b in sets] for a in sets]
    assert_allclose(Tanimoto()(sets), expected)
    assert_allclose(Tanimoto()([[i in s for i in range(4)] for s in sets]), expected)


def test_integral_is_the_trapezoid_rule():
    grid, curves = np.sort(rng.random(12)), rng.normal(size=(4, 12))
    values = np.exp(-7 * abs(curves[:, None] - curves))
    assert_allclose(Integral(Laplacian(7), grid)(curves), np.trapezoid(values, grid))
    assert_allclose(Integral(Laplacian(7))(curves), values.mean(axis=2))


def test_algebra_keeps_its_brackets():
    a, b, c = (Precomputed([[value]]) for value in (2.0, 3.0, 4.0))
    assert ((a + b) * c)([0]) == 20
    assert (a + b * c)([0]) == 14
    assert (np.float64(2) * (a + b) * 0.5).diag([0]) == 5


def test_a_callable_gets_its_objects_and_keeps_its_result():
    items, kept = [object(), (1, 2), {"a": 1}], np.eye(3)

    def kernel(left, right):
        assert all(given is item for given, item in zip(left, items, strict=True))
        return kept

    assert_array_equal((3 * as_kernel(kernel) + kernel)(items), 4 * np.eye(3))
    assert_array_equal(kept, np.eye(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gaussian()(A), "no gamma yet"),
        (lambda: Gaussian(-1)(A), "gamma must be"),
        (lambda: Polynomial(1.5, 1)(A), "degree must be"),
        (lambda: Polynomial(2, 1, -1)(A), "coef0 must be"),
        (lambda: -1 * Linear(), "factor must be"),
        (lambda: Linear()(A, B[:, :3]), "40 and of 3 columns"),
        (lambda: Tanimoto()(A, B[:, :3]), "40 and of 3 columns"),
        (lambda: Linear()([[np.nan]]), "NaN"),
        (lambda: Spectrum()("word"), "sequence of items"),
        (lambda: Spectrum()(["word", None]), "row 1"),
        (lambda: Tanimoto()(["CCO"]), "fingerprints"),
        (lambda: Tanimoto()([[1, 2], [3]]), "pass sets"),
        (lambda: Integral(Linear(), [0, 2, 1])([[1, 2, 3]]), "grid must increase"),
        (lambda: Precomputed(np.eye(2))([2]), "from 0 to 1"),
        (lambda: Precomputed(np.ones((2, 3)))([0]), "square"),
        (lambda: Precomputed([[1, 0.5], [0, 1]])([0, 1]), "not symmetric"),
        (lambda: Precomputed([[1, 2], [2, 1]])([0, 1]), "not positive semidefinite"),
        (lambda: as_kernel(lambda a, b: 1.0)(A), "should have shape"),
        (lambda: as_kernel("gauss"), "'rbf'"),
        (lambda: as_kernel(Gaussian), r"Gaussian\(\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
