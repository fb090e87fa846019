"""The landmark `OVKRegressor` against cvxpy and the dense fit, in memory, on disk and on Dask."""

import os
import pickle
import threading
from collections import Counter

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import kernelthesis
from kernelthesis import OVKRegressor, losses
from kernelthesis._core import batches
from kernelthesis.benchmarks.measure import peak_bytes
from kernelthesis.kernels import Gaussian, Matern, Spectrum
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


@pytest.mark.parametrize("landmarks", [None, 10])
@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize(
    "loss", ["squared", "huber", "cellwise_huber", "epsilon_svr", "exponential"]
)
def test_the_outputs_unit_does_not_matter(loss, unit, landmarks):
    X, Y, s = sample(60)
    model = OVKRegressor(loss=loss, landmarks=landmarks, random_state=0, tol=1e-9).fit(X, Y, s)
    # These two losses grow like the unit, and the penalty like its square.
    factor = 1 / unit if loss in ("epsilon_svr", "exponential") else 1.0
    scaled = clone(model).set_params(alpha=factor).fit(X, unit * Y, s)
    assert_allclose(scaled.predict(X) / unit, model.predict(X), atol=1e-3)
    assert_allclose(scaled.robust_weights_ / factor, model.robust_weights_, rtol=1e-2, atol=1e-2)
    assert_allclose(scaled.score(da.from_array(X), unit * Y), model.score(X, Y), atol=1e-3)


@pytest.mark.parametrize("landmarks", [None, 10])
def test_a_huge_sparse_y_is_refused_before_it_is_made_dense(landmarks):
    y = sparse.eye_array(200, 50_000_000, format="csr")

    def fit():
        with pytest.raises(ValueError, match=r"50,000,000 outputs.*a few outputs at a time"):
            OVKRegressor(landmarks=landmarks).fit(sample(200)[0], y)

    assert peak_bytes(fit) < 1e7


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


@pytest.mark.parametrize("kernel", [Gaussian(1.0), Matern(1.5, [1.0, 2.0, 0.5])], ids=repr)
def test_a_product_by_blocks_is_the_product(kernel):
    A = sample(700)[0].astype(np.float32)
    A[::3] += 1000  # a distant cluster, which is compared by plain differences
    K, C = kernel(A, A[:600]), np.cos(np.arange(1200.0)).reshape(600, 2)
    for keep in (False, True):
        product, kept = kernel._times(A, A[:600], C, keep)
        assert_allclose(product, K @ C, atol=1e-12)
    assert_allclose(kept, K, atol=1e-14)
    assert_allclose(K[:600], kernel(A[:600]), atol=1e-12)


def test_a_subclass_keeps_its_own_formula():
    class Doubled(Gaussian):
        def __call__(self, A, B=None):
            return 2 * super().__call__(A, B)

    X, Y, _ = sample(200)
    pair = (OVKRegressor(kernel=k, landmarks=range(9)) for k in (Doubled(1.0), 2 * Gaussian(1.0)))
    assert_allclose(*(model.fit(X, Y).predict(X) for model in pair), atol=1e-9)


FIXED = {"kernel": Gaussian(0.5), "loss": losses.Huber(0.2)}
ESTIMATORS = {
    "OVKRegressor": {"loss": "epsilon_svr", "tol": 1e-3},
    "OVKRegressorCV": FIXED | {"alphas": [1.0]},
    "IOKR": FIXED,
    "IOKRCV": FIXED | {"output_kernel": Gaussian(0.5), "alphas": [1.0]},
    "FunctionalRegressor": FIXED,
    "FunctionalRegressorCV": FIXED | {"alphas": [1.0]},
    "KernelQuantileRegressor": {"alpha": 1.0, "tol": 1e-3},
    "AutoKernelRegressor": {"robust": False},
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_n_jobs_is_used_and_changes_no_digit(name, monkeypatch, tmp_path):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda t: (started.append(t.name), start(t)))
    # Small batches, so that a few rows are enough to share out.
    for module in ("landmark_fit", "expansion"):
        monkeypatch.setattr(f"kernelthesis.model.{module}.batch_size", lambda *_: 40)
    for size in ("DENSE_ROWS", "USUAL_BLOCK", "SMALLEST_BLOCK"):
        monkeypatch.setattr(f"kernelthesis.tables.ridge.{size}", 40)
    X, Y, _ = sample(100, 3)
    y = Y[:, 0] if name.startswith(("Kernel", "Auto")) else Y
    np.save(tmp_path / "X.npy", X)
    model = getattr(kernelthesis, name)(landmarks=8, random_state=0, **ESTIMATORS[name])
    answers = []
    for n_jobs, rows in [(1, X), (3, np.load(tmp_path / "X.npy", mmap_mode="r"))]:
        for method, arguments in [("fit", [y]), ("predict", [])]:
            started.clear()
            answer = getattr(model.set_params(n_jobs=n_jobs), method)(rows, *arguments)
            assert any(t.startswith("kernelthesis") for t in started) == (n_jobs > 1), method
        answers.append(answer)
    assert_array_equal(*answers)


def test_an_interrupted_fit_leaves_no_thread_and_the_old_model():
    def kernel(A, B):
        if threading.current_thread() is not threading.main_thread():
            raise KeyboardInterrupt
        return A @ B.T

    X, Y, _ = sample(40_000)
    model = OVKRegressor(kernel=kernel, landmarks=3, n_jobs=1).fit(X, Y)
    coef, threads = model.dual_coef_, set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_jobs=2).fit(X, Y)
    assert set(threading.enumerate()) <= threads and model.dual_coef_ is coef


@pytest.mark.parametrize("name", ["OVKRegressor", "OVKRegressorCV", "IOKR", "FunctionalRegressor"])
def test_too_many_landmarks_are_refused_as_such(name):
    X, Y, _ = sample(200_000)
    with pytest.raises(ValueError, match=r"200,000 landmarks.*fewer landmarks"):
        getattr(kernelthesis, name)(landmarks=200_000).fit(X, Y)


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


def test_with_no_cluster_a_pass_loads_each_chunk_once():
    loads, (X, Y, _) = Counter(), sample(3000)

    def load(chunk, block_id=None):
        loads[block_id] += 1
        return chunk

    lazy = da.from_array(np.c_[X, Y], chunks=(1000, 5)).map_blocks(load, meta=X[:0])
    model = OVKRegressor(landmarks=20, random_state=0)
    with sklearn.config_context(working_memory=0.1):
        model.fit(lazy[:, :3], lazy[:, 3:])
    # One pass fetches the landmarks, and one the robust weights.
    assert list(loads.values()) == [model.n_iter_ + 2] * 3


@pytest.mark.parametrize("reorder", ["shuffle", "merge"])
def test_a_lazily_reordered_frame_keeps_its_rows_paired(reorder):
    X, keys = sample(2000)[0], np.arange(2000) % 97
    table = pd.DataFrame({"key": keys, "a": X[:, 0], "b": X[:, 1], "y": np.sin(X[:, 0])})
    frame = dd.from_pandas(table, npartitions=4)
    other = dd.from_pandas(pd.DataFrame({"key": range(97), "c": 1.0}), npartitions=2)
    frame = frame.shuffle("key") if reorder == "shuffle" else frame.merge(other, broadcast=False)
    model = OVKRegressor(loss=losses.Huber(0.1), alpha=0.01, landmarks=40, random_state=0)
    with dask.config.set(scheduler="threads", num_workers=4):
        assert model.fit(frame[["a", "b"]], frame["y"]).score(frame[["a", "b"]], frame["y"]) > 0.99
    assert model.score(table[["a", "b"]], table["y"]) > 0.99


def test_score_on_dask_is_r2_score():
    X, Y, s = sample(300)
    model, chunked = OVKRegressor(landmarks=9).fit(X, Y), da.from_array(X, chunks=(110, 3))
    for truth in (Y, np.full_like(Y, 0.1), np.c_[Y[:, 0], np.full(300, 1e9 / 3)]):
        found = model.score(chunked, da.from_array(truth, chunks=70), s)
        varies = np.ptp(truth, axis=0) > 0  # r2_score itself is at rounding's mercy on the others
        each = r2_score(truth, model.predict(X), sample_weight=s, multioutput="raw_values")
        assert_allclose(found, np.mean(each * varies))
    for truth, message in [(Y[:, 0], "1 outputs"), (Y[1:], "299"), (Y * np.nan, "NaN")]:
        with pytest.raises(ValueError, match=message):
            model.score(chunked, da.from_array(truth, chunks=70))


def test_a_model_outlives_its_cluster():
    from distributed import Client

    X, Y, _ = sample(300)
    local = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1, "processes": False}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    model = OVKRegressor(loss="huber", landmarks=9, random_state=0)
    with Client(**local, protocol="tcp", scheduler_kwargs=quiet):
        model.fit(da.from_array(X, chunks=(150, 3)).persist(), Y)
    saved = pickle.loads(pickle.dumps(model))
    assert_allclose(saved.robust_weights_, model.fit(X, Y).robust_weights_, atol=1e-6)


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


def test_a_step_sends_no_landmarks_and_no_factor(cluster, monkeypatch):
    sent, tasks = [], batches._visits

    def measured(chunks, method, keep=False):
        sent.append(len(cloudpickle.dumps(method)))
        return tasks(chunks, method, keep)

    monkeypatch.setattr(batches, "_visits", measured)
    X = da.random.default_rng(0).normal(size=(2000, 100), chunks=(500, 100))
    model = OVKRegressor(loss="huber", landmarks=200, random_state=0).fit(X, da.sin(X[:, 0]))
    assert len(sent) > model.n_iter_ > 1
    assert max(sent) < model.X_fit_.nbytes / 8


def test_a_dask_frames_columns_are_matched_by_name():
    X, Y, _ = sample(200)
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")), npartitions=2)
    model = OVKRegressor(landmarks=9, random_state=0).fit(frame, Y)
    reordered = frame.assign(extra="text")[["c", "extra", "a", "b"]]
    assert_allclose(model.predict(reordered).compute(), model.predict(frame).compute())
    assert model.score(reordered, Y) == model.score(frame, Y)


def test_categories_on_dask_are_read_as_in_memory_or_refused():
    X, Y, _ = sample(90)
    table = pd.DataFrame({"a": X[:, 0], "kind": pd.Categorical(np.arange(90) % 3)})
    frame = dd.from_pandas(table, npartitions=2)
    model = OVKRegressor(landmarks=9, random_state=0).fit(table, Y)
    assert_allclose(model.predict(frame).compute(), model.predict(table))
    assert_allclose(model.score(frame, Y), model.score(table, Y))
    with pytest.raises(ValueError, match=r"'kind' holds categories.*AutoKernelRegressor"):
        model.fit(frame, Y)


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
