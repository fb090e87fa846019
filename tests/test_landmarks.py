"""The landmark `OVKRegressor` against cvxpy and the dense fit, in memory, on disk and on Dask."""

import os
import pickle

import dask.array as da
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge

from kernelthesis import OVKRegressor, losses
from kernelthesis.benchmarks.measure import peak_bytes
from kernelthesis.kernels import Gaussian, Spectrum
from kernelthesis.operators import OutputCovariance, Separable, SumOfSeparable
from kernelthesis.reference import dual_reference, primal_reference

LOSSES = [
    losses.Squared(),
    losses.Huber(0.2),
    losses.EpsilonRidge(0.2),
    losses.EpsilonSVR(0.2),
    losses.Power(1),
    losses.Power(3),
    losses.Exponential(3.0),
    losses.Insensitive(losses.Huber(0.2), 0.1),
]


def sample(n, d=2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    return X, np.sin(X[:, :d]) + 0.1 * rng.standard_t(3, size=(n, d)), rng.integers(0, 3, n) / 2


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_the_certificate_holds_against_cvxpy(loss, d, intercept):
    (X, Y, s), kernel = sample(50, d), Gaussian(0.4)
    model = OVKRegressor(kernel=kernel, loss=loss, alpha=0.1, fit_intercept=intercept)
    model.set_params(landmarks=[3, 3, *range(10)]).fit(X, Y, s)
    K = kernel(X, X[:10]) @ np.linalg.solve(kernel(X[:10]), kernel(X[:10], X))
    problem = K[s > 0][:, s > 0], Y[s > 0], loss, 0.1, s[s > 0], intercept
    # cvxpy stops short of the optimum: above it on the primal, and below it on the dual.
    (above, _), (below, _) = primal_reference(*problem), dual_reference(*problem)
    norm = np.vdot(model.dual_coef_, kernel(X[model.landmark_indices_]) @ model.dual_coef_)
    reached = s @ loss.value(np.linalg.norm(Y - model.predict(X), axis=1)) + 0.05 * norm
    assert -1e-7 <= 1 - below / reached
    assert 1 - above / reached <= model.dual_gap_ + 1e-7 <= 1.1e-6


@pytest.mark.parametrize(
    "operator", [None, OutputCovariance(), Separable([[1, 1], [1, 1]])], ids=repr
)
@pytest.mark.parametrize("loss", ["squared", "huber", "epsilon_ridge", "epsilon_svr"])
def test_every_row_a_landmark_gives_the_dense_model(loss, operator):
    X, Y, s = sample(50)
    dense = OVKRegressor(loss=loss, operator=operator, tol=1e-12).fit(X, Y, s)
    every = clone(dense).set_params(landmarks=1000).fit(X, Y, s)
    assert_allclose(every.predict(X + 0.1), dense.predict(X + 0.1), atol=1e-5)
    assert_allclose(every.robust_weights_, dense.robust_weights_, atol=1e-3)


def test_squared_loss_is_nystroem_and_ridge():
    X, Y, s = sample(3000)
    nystroem = Nystroem(gamma=0.5, n_components=30, random_state=0).fit(X)
    model = OVKRegressor(kernel=Gaussian(0.5), landmarks=nystroem.component_indices_).fit(X, Y, s)
    features = nystroem.transform(X)
    assert_allclose(model.predict(X), Ridge().fit(features, Y, s).predict(features), atol=1e-9)


def test_streaming_from_a_memory_map_changes_nothing(tmp_path):
    X, Y, _ = sample(40_000)
    np.save(tmp_path / "X.npy", X := X.astype(np.float32))
    model = OVKRegressor(kernel=Gaussian(1.0), loss="huber", landmarks=400, random_state=0)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    with sklearn.config_context(working_memory=16):
        expected = model.set_params(n_jobs=1).fit(X, Y).predict(X[:50])
        assert peak_bytes(lambda: model.fit(mapped, Y)) < 0.6 * 8 * 40_000 * 400
    assert_allclose(model.predict(mapped[:50]), expected, atol=1e-9)


def test_objects_and_progress(capsys):
    words = ["".join(word) for word in np.random.default_rng(0).choice(list("abc"), (200, 12))]
    counts = [word.count("ab") for word in words]
    model = OVKRegressor(kernel=Spectrum(2), loss="huber", alpha=1e-3, landmarks=40, random_state=0)
    assert model.set_params(verbose=True).fit(words, counts).score(words, counts) > 0.999
    assert "gap=" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"landmarks": 0}, "landmarks"),
        ({"landmarks": 0.1}, "landmarks"),
        ({"landmarks": [0, 50]}, "from 0 to 49"),
        ({"landmarks": [True] * 50}, "flatnonzero"),
        ({"landmarks": 5, "operator": SumOfSeparable([("rbf", None)] * 2)}, "SumOfSeparable"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        OVKRegressor(**options).fit(*sample(50))


CHUNKS = (0, 1, 1499, 0, 1100, 400, 0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "huber", "operator": OutputCovariance()},
        {"loss": "epsilon_ridge", "fit_intercept": False},
    ],
    ids=str,
)
def test_dask_equals_numpy(cluster, options):
    X, Y, s = sample(3000)
    local = OVKRegressor(landmarks=40, random_state=0, **options).fit(X, Y, s)
    chunked = da.from_array(X, chunks=(CHUNKS, (2, 1)))
    model = clone(local).fit(chunked, da.from_array(Y, chunks=700), s)
    assert isinstance(model.robust_weights_, da.Array)
    assert_allclose(model.predict(chunked).compute(), local.predict(X), atol=1e-8)
    assert_allclose(model.score(chunked, Y, s), local.score(X, Y, s))
    saved = pickle.loads(pickle.dumps(model))
    assert isinstance(saved.robust_weights_, np.ndarray)
    assert_allclose(saved.robust_weights_, local.robust_weights_, atol=1e-6)


def test_dask_chunks_of_unknown_length_and_one_output(cluster):
    X, Y, _ = sample(3000)
    chunked, y = da.from_array(X, chunks=(1000, 3)), da.from_array(Y[:, 0], chunks=1000)
    model = OVKRegressor(landmarks=20, random_state=0)
    kept = chunked[:, 0] > 0
    predicted = model.fit(chunked[kept], y[kept]).predict(chunked[kept]).compute()
    kept = X[:, 0] > 0
    assert_allclose(predicted, model.fit(X[kept], Y[kept, 0]).predict(X[kept]), atol=1e-9)


def test_rows_stay_on_the_workers(cluster):
    def received():
        logs = cluster.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
        return sum(entry["total"] for log in logs.values() for entry in log)

    X = da.random.default_rng(0).normal(size=(400_000, 4), chunks=(100_000, 4)).persist()
    before = received()
    model = OVKRegressor(loss="huber", landmarks=20, random_state=0).fit(X, da.sin(X[:, :2]))
    assert model.dual_gap_ <= 1e-6
    assert received() - before < X.nbytes / 20


def test_dask_refusals(cluster):
    X, Y, s = (da.from_array(array, chunks=1000) for array in sample(3000))
    model = OVKRegressor(landmarks=5, random_state=0)
    last = da.arange(3000, chunks=1000) == 2999
    for call, message in [
        (lambda: OVKRegressor().fit(X, Y), "without landmarks"),
        (lambda: model.fit(X, Y[:-1]), "2999"),
        (lambda: model.fit(da.where(last[:, None], np.nan, X), Y), "X contains NaN"),
        (lambda: model.fit(X, Y, da.where(last, -1, s)), "negative"),
        (lambda: model.fit(X, Y, 0 * s), "zero"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_losing_a_worker_changes_nothing(cluster, tmp_path):
    marker, here = tmp_path / "calls", os.getpid()

    def kernel(A, B):
        if os.getpid() != here:
            with marker.open("a") as calls:
                calls.write(".")
            # Well into the iterations, when the worker holds state that must be rebuilt.
            if marker.stat().st_size >= 20 and not (tmp_path / "stopped").exists():
                (tmp_path / "stopped").touch()
                os._exit(1)
        return np.exp(-((A[:, None] - B) ** 2).sum(axis=2))

    X, Y = (da.from_array(array, chunks=(750, -1)) for array in sample(3000)[:2])
    model = OVKRegressor(kernel=kernel, loss="huber", landmarks=20, random_state=0)
    with sklearn.config_context(working_memory=0.1):  # so that every sweep calls the kernel
        interrupted = clone(model).fit(X, Y)
        assert (tmp_path / "stopped").exists()
        assert_array_equal(interrupted.dual_coef_, model.fit(X, Y).dual_coef_)
    cluster.wait_for_workers(2)
