"""Gradients and last layers of the kernel networks, their landmarks, and their experiments."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

from kernelthesis import DeepIOKR, KernelAutoencoder, benchmarks, experiments
from kernelthesis.autoencoder.landmarks import LandmarkLayer
from kernelthesis.autoencoder.layers import Layer, ridge_layer
from kernelthesis.autoencoder.robust import DualLayer
from kernelthesis.autoencoder.training import Network
from kernelthesis.benchmarks.measure import peak_bytes
from kernelthesis.features.maps import embed
from kernelthesis.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial
from kernelthesis.losses import EpsilonRidge, EpsilonSVR, Huber, Squared
from kernelthesis.reference import last_layer_reference

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(30, 3)) * [2, 1, 0.5], rng.normal(size=(10, 3))
EVERY, SOME = np.arange(30), np.array([0, 3, 4, 11, 17, 25, 29])


def last_layer(layer, loss, centres):
    if centres is SOME:
        return LandmarkLayer(layer, X, loss, 1e-13, SOME)
    if isinstance(loss, Squared):
        return partial(ridge_layer, layer, X)
    return DualLayer(layer, X, loss, 1e-13)


@pytest.mark.parametrize("centres", [EVERY, SOME], ids=["dense", "landmarks"])
@pytest.mark.parametrize(
    ("sizes", "kernel", "loss"),
    [
        ([2], Gaussian(0.5), Squared()),
        ([2], Laplacian(0.5), Squared()),
        ([2, 2], Gaussian([0.3, 0.9]), Squared()),
        ([2, 2], Matern(2.5, [0.3, 0.9]), Squared()),
        ([2], 0.2 * Linear() + 0.7 * Matern(1.5, [0.3, 0.9]), Squared()),
        ([3, 2], Linear(), Squared()),
        ([3, 2], Polynomial(2, 0.3), Squared()),
        ([3, 2, 3], Gaussian(0.5) * Polynomial(1, 0.1) + 0.5 * Linear(), Squared()),
        ([3, 2], Gaussian(0.5), Huber(1.0)),
        ([2], Gaussian(0.5), EpsilonRidge(1.0)),
    ],
)
def test_gradients_match_finite_differences(sizes, kernel, loss, centres):
    rng, layer = np.random.default_rng(1), Layer(kernel, 0.3)
    features = embed(Gaussian(0.3), X, centres)[1]
    starts = [rng.normal(size=(30, size)) for size in sizes]
    network = Network(
        features, [layer] * len(sizes), last_layer(layer, loss, centres), starts, 1.0, centres
    )
    point = network.start
    gradient = network(point).gradient
    for step in 1e-5 * rng.normal(size=(3, point.size)):
        rise = network(point + step).value - network(point - step).value
        assert_allclose(gradient @ step, rise / 2, rtol=1e-4)


@pytest.mark.parametrize("centres", [EVERY, SOME], ids=["dense", "landmarks"])
@pytest.mark.parametrize(
    ("loss", "written"),
    [
        (Squared(), None),
        (Huber(1.0), lambda t: cp.huber(t, 1.0) / 2),
        (EpsilonSVR(0.5), lambda t: cp.pos(t - 0.5)),
    ],
)
def test_last_layers_match_cvxpy(loss, written, centres):
    Z = np.random.default_rng(2).normal(size=(30, 2))
    K = rbf_kernel(Z, Z[centres], gamma=1.0)
    K = K if centres is EVERY else K @ np.linalg.solve(K[centres], K.T)
    ours = last_layer(Layer(Gaussian(1.0), 0.3), loss, centres)(Z).solution.objective
    assert_allclose(ours, last_layer_reference(K, X @ X.T, 0.3, written), rtol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        KernelAutoencoder(tol=1e-10),
        KernelAutoencoder(encoder_kernel=Gaussian()),
        KernelAutoencoder(feature_kernel="rbf"),
        KernelAutoencoder(encoder_sizes=(3,)),
        KernelAutoencoder(loss="huber"),
        DeepIOKR((2,), output_kernel="rbf"),
    ],
)
def test_every_row_a_landmark_gives_the_dense_model(model):
    dense = model.set_params(landmarks=None).fit(X, X**2).transform(NEW)
    assert model.landmark_indices_ is None
    assert_allclose(model.set_params(landmarks=1000).fit(X, X**2).transform(NEW), dense, atol=1e-4)
    assert_array_equal(model.landmark_indices_, EVERY)


def test_landmarks_are_a_seeded_count_or_row_numbers():
    drawn = KernelAutoencoder(landmarks=8, random_state=3).fit(X)
    rows = drawn.landmark_indices_
    assert len(rows) == 8 >= max(map(len, drawn.centres_))  # a linear layer needs fewer
    assert len(KernelAutoencoder(landmarks=8, encoder_kernel=Gaussian()).fit(X).centres_[0]) == 8
    for same in {"landmarks": 8, "random_state": 3}, {"landmarks": [*rows[::-1], rows[0]]}:
        assert_array_equal(KernelAutoencoder(**same).fit(X).transform(NEW), drawn.transform(NEW))
    with pytest.raises(ValueError, match="landmarks must be row numbers"):
        KernelAutoencoder(landmarks=[30]).fit(X)
    with pytest.raises(ValueError, match="fewer landmarks"):
        KernelAutoencoder(landmarks=500_000).fit(np.zeros((1_000_000, 1)))


def test_the_error_on_landmarks_counts_what_lies_outside_their_span():
    model = KernelAutoencoder(feature_kernel=Gaussian(0.3), landmarks=SOME).fit(X)
    Z = model.decoder_kernel_(model.transform(NEW), model.centres_[-1])
    beta = np.linalg.solve(model.anchor_root_.T, (Z @ model.coefs_[-1]).T).T
    cross, G = (rbf_kernel(rows, model.anchors_, gamma=0.3) for rows in (NEW, model.anchors_))
    expected = 1 - np.sum(beta * (2 * cross - beta @ G), axis=1)
    assert_allclose(model.reconstruction_error(NEW), expected)


@pytest.mark.parametrize(
    "model",
    [
        KernelAutoencoder(feature_kernel="rbf", decoder_sizes=(3,), loss="huber"),
        DeepIOKR((2,), output_kernel="rbf"),
    ],
)
def test_landmarks_make_no_square_array(model, tmp_path):
    n = 6000
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(n, 3)))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model.set_params(landmarks=10, random_state=0, tol=0.1)
    assert peak_bytes(lambda: model.fit(rows, rows).transform(rows)) < 8 * n**2 / 5


def test_the_circles_experiment_separates_the_rings():
    (rows,) = experiments.circles(quick=True).tables.values()
    share = {row["model"]: row["worst draw"] for row in rows}
    assert min(share["KAE, defaults"], share["KAE, radial start"], share["K²AE"]) > 0.95
    assert share["PCA"] < 0.7


def test_the_digits_experiment_beats_pca_and_trades_error_for_sparsity():
    (errors,), sparsity, panel = experiments.autoencoder(quick=True).tables.values()
    assert errors["kernel autoencoder"].mean < 0.9 * errors["PCA"].mean
    assert max(row["mean"] for row in panel) < 1.02
    dropped = [row["share of rows dropped"].mean for row in sparsity]
    assert 0 == dropped[0] < dropped[1]


def test_the_benchmark_measures_every_target():
    units = {line.unit for line in benchmarks.autoencoding(quick=True) if line.value > 0}
    assert units >= {"× PCA's test error", "× KernelRidge", "n × n per layer", "GB"}
