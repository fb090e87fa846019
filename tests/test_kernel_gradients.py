"""What a kernel owns: its gradients, its open widths and its name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import approx_fprime

from kernelthesis.kernels import (
    Gaussian,
    Integral,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    as_kernel,
)
from kernelthesis.kernels.base import KERNEL_NAMES

rng = np.random.default_rng(0)
A, B, GAMMA = rng.normal(size=(40, 3)), rng.normal(size=(7, 3)), np.array([0.1, 0.6, 2.0])
STATIONARY = [Gaussian(GAMMA), Laplacian(GAMMA), *(Matern(nu, GAMMA) for nu in (0.5, 1.5, 2.5))]
OTHERS = [Matern(gamma=0.3), Linear() + 3 * Matern(1.5, GAMMA), Polynomial(2, 0.5) * Gaussian(1)]
OTHERS += [Laplacian(0.2) + 2 * Gaussian(0.4), Linear() + 2 * (Matern(gamma=1) * Gaussian(0.4))]


class Cauchy(Gaussian):
    def __call__(self, A, B=None):
        return 1 / (1 - np.log(super().__call__(A, B))) * 2


@pytest.mark.parametrize("kernel", STATIONARY + OTHERS, ids=repr)
def test_row_gradients_match_finite_differences(kernel):
    X, Gamma = np.r_[A[:5], B], rng.normal(size=(5, 7))
    numerical = approx_fprime(
        X.ravel(), lambda x: np.sum(Gamma * kernel(*np.split(x.reshape(-1, 3), [5]))), 1e-7
    )
    found = kernel._row_gradients(A[:5], B, kernel(A[:5], B), Gamma.copy())
    assert_allclose(np.concatenate(found).ravel(), numerical, atol=1e-5)


@pytest.mark.parametrize("kernel", STATIONARY, ids=repr)
def test_width_gradients_hold_with_repeated_rows_far_from_the_origin(kernel):
    X, Gamma = np.r_[A, A[:9]] + 1e6, rng.normal(size=(49, 49))
    kept, K = Gamma.copy(), kernel(X)
    assert_array_equal(K[40:, :9].diagonal(), 1)
    steps = np.exp(1e-5 * np.eye(3))
    differences = [
        kernel._with(gamma=GAMMA * s)(X) - kernel._with(gamma=GAMMA / s)(X) for s in steps
    ]
    numerical = np.sum(Gamma * differences, axis=(1, 2)) / 2e-5
    assert_allclose(kernel._width_gradients(X, K, Gamma), numerical, atol=1e-7)
    assert_array_equal(Gamma, kept)
    assert_array_equal(K, kernel(X))


NESTED = [
    Gaussian(0.5, base=2 * Laplacian(GAMMA) + Polynomial(2, 0.2)),
    Matern(0.5, 0.7, base=Gaussian(0.3)),
    Integral(Matern(1.5, 0.4), grid=[0, 1, 3]) * Linear(),
    Laplacian(0.3) + Cauchy(0.5),
]


@pytest.mark.parametrize("kernel", STATIONARY + OTHERS + NESTED, ids=repr)
def test_parameter_gradients_match_finite_differences(kernel):
    Gamma, K, logs = rng.normal(size=(40, 40)), kernel(A), kernel._log_parameters
    assert_allclose(kernel._with_log_parameters(logs)(A), K, atol=1e-12)
    assert_allclose(kernel._with_log_parameters(logs + 1)._log_parameters, logs + 1)
    differences = [
        kernel._with_log_parameters(logs + step)(A) - kernel._with_log_parameters(logs - step)(A)
        for step in 1e-5 * np.eye(len(logs))
    ]
    numerical = np.sum(Gamma * differences, axis=(1, 2)) / 2e-5
    K.flags.writeable = Gamma.flags.writeable = False
    assert_allclose(kernel._parameter_gradient(A, K, Gamma), numerical, atol=1e-6)


@pytest.mark.parametrize("kernel", [*STATIONARY, Gaussian(0.3), Laplacian(0.3)], ids=repr)
def test_parameter_gradients_on_sparse_rows(kernel):
    X, Gamma = A * (A > 0.5), rng.normal(size=(40, 40))
    found = kernel._parameter_gradient(sparse.csr_array(X), kernel(X), Gamma)
    assert_allclose(found, kernel._parameter_gradient(X, kernel(X), Gamma), atol=1e-9)


@pytest.mark.parametrize("kernel", [Gaussian(1.0), Linear() + Laplacian(1.0)], ids=repr)
def test_a_gram_matrix_that_cannot_fit_is_refused(kernel, monkeypatch):
    monkeypatch.setattr("kernelthesis._core.memory.memory_limit", lambda: 4e9)
    with pytest.raises(ValueError, match=r"30,000 by 30,000 rows needs about .* batches"):
        kernel(np.zeros((30_000, 2)))


def test_a_long_sparse_product_goes_by_blocks():
    X = sparse.random_array((2100, 300), density=0.02, format="csr", rng=0)
    assert_allclose(Linear()(X), X.toarray() @ X.toarray().T, atol=1e-12)


@pytest.mark.parametrize("kernel", STATIONARY, ids=repr)
def test_one_gamma_per_column(kernel):
    X = rng.normal(size=(30, 80)) * (rng.random((30, 80)) < 0.03)
    wide = kernel._with(gamma=np.r_[np.full(50, 0.3), np.zeros(30)])
    assert_allclose(wide(X), kernel._with(gamma=0.3)(X[:, :50]), atol=1e-12)
    assert_allclose(wide(sparse.csr_array(X), X), wide(X), atol=1e-12)
    assert_array_equal(kernel([[1e200, 0, 0]], B), 0)
    with pytest.raises(ValueError, match="one for each column"):
        kernel(X)
    with pytest.raises(ValueError, match="Each gamma must be"):
        kernel._with(gamma=-GAMMA)(A)


def test_only_a_linear_kernel_on_few_columns_has_explicit_features():
    kernel = 3 * Linear(origin=GAMMA)
    features = kernel._explicit_features(A)
    assert_allclose(features @ features.T, kernel(A))
    assert kernel._explicit_features(A[:3]) is None
    assert (kernel + Gaussian(1.0))._explicit_features(A) is None


def test_only_open_widths_are_narrowed():
    given = Cauchy(base="laplacian") + 2 * Integral("matern") * Gaussian(5.0)
    resolved = given.resolve(A)
    before, after = resolved.get_params(), given._narrowed(resolved, 4.0).get_params()
    ratios = {name: after[name] / before[name] for name in before if name.endswith("gamma")}
    assert sorted(ratios.values()) == [1, 4, 4, 4] and ratios["right__right__gamma"] == 1
    assert type(after["left"]) is Cauchy
    assert given._is_open and not resolved._is_open


def test_a_subclass_keeps_its_formula_and_loses_its_parents_shortcuts():
    kernel = Cauchy(0.5)
    assert_allclose((kernel + Linear())(A), kernel(A) + A @ A.T)
    assert_allclose(kernel.diag(A), 2)
    assert not kernel._isotropic
    with pytest.raises(ValueError, match="known derivative"):
        kernel._row_gradients(A, B, kernel(A, B), np.ones((40, 7)))


def test_every_name_gives_a_kernel():
    names = {name: type(as_kernel(name)).__name__.lower() for name in KERNEL_NAMES}
    assert {name for name, found in names.items() if not found.startswith(name)} == {"rbf"}


def test_matern_names_its_smoothness():
    with pytest.raises(ValueError, match=r"nu must be 0\.5, 1\.5 or 2\.5"):
        Matern(2, 1.0)(A)
