"""`debias` on a real cluster of two worker processes."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from kernelthesis import debias
from kernelthesis.bias.rows import BiasRows

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

ROWS = (0, 1, 2999, 0, 5000, 4000, 0)


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    tilts, source = np.array([-1.0, 0.5, 1.5]), np.repeat([0, 1, 2], [3000, 7000, 2000])
    z = tilts[source] + rng.normal(size=len(source))
    return z, np.outer(z, tilts), source


def assert_same(result, expected, values, local_values):
    assert isinstance(result.weights, da.Array)
    assert_allclose(result.weights.compute(), expected.weights, rtol=1e-9)
    for name in ("log_normalizers", "effective_sample_size", "overlap", "sizes"):
        assert_allclose(getattr(result, name), getattr(expected, name), rtol=1e-8)
    assert_allclose(result.mean(values), expected.mean(local_values), rtol=1e-7)


def test_uneven_and_empty_chunks(cluster, problem):
    z, log_bias, source = problem
    bias, values = np.exp(log_bias), np.c_[z, z > 0]
    result = debias(da.from_array(bias, (ROWS, 2)), da.from_array(source, 7000))
    assert result.weights.chunks == (tuple(filter(None, ROWS)),)
    assert_same(result, debias(bias, source), da.from_array(values, (5000, 1)), values)


def test_log_biases_with_local_sources(cluster, problem):
    z, log_bias, source = problem
    log_bias = log_bias + np.array([4000, 0, -3000])
    result = debias(da.from_array(log_bias, (ROWS, 3)), source, log=True)
    assert_same(result, debias(log_bias, source, log=True), z, z)


def test_one_sample_in_chunks_of_unknown_size(cluster, problem):
    z = problem[0]
    lengths = da.from_array(z, 3000)
    lengths = lengths[lengths > 1]
    assert_same(debias(lengths), debias(z[z > 1]), lengths, z[z > 1])
    assert np.isnan(lengths.shape[0])  # the argument is unchanged


def test_named_sources_on_the_local_scheduler(problem):
    z, log_bias, source = problem
    names = np.array(["a", "b", "c"])
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        result = debias(log_bias, da.from_array(names[source], (ROWS,)), True, samples=names)
        assert_same(result, debias(pd.DataFrame(log_bias, columns=names), source, True), z, z)


def test_rows_stay_on_the_workers(cluster, monkeypatch):
    z = da.random.default_rng(0).normal(size=400_000, chunks=100_000)
    source = da.arange(400_000, chunks=100_000) % 2
    bias = da.stack([z * 0, z + source], 1).rechunk({1: 2})
    # The worst case: each chunk of the biases begins on another worker than its sources.
    first, second = cluster.nthreads()
    bias = cluster.persist(bias, workers=[first])
    source, z = cluster.persist([source, z], workers=[second])
    distributed.wait([bias, source, z])

    def received(dask_worker):
        return sum(entry["total"] for entry in dask_worker.transfer_incoming_log)

    gathered, traffic, gather = [], [], cluster.gather

    def spy(*arguments, **options):
        answer = gather(*arguments, **options)
        gathered.append(len(pickle.dumps(answer)))
        traffic.append(sum(cluster.run(received).values()))
        return answer

    monkeypatch.setattr(cluster, "gather", spy)
    for work in lambda: debias(bias, source, log=True), partial(debias(bias, source, True).mean, z):
        traffic.clear()
        work()
        # A chunk's parts meet in the second pass. Moving one again would cost 800 kB.
        assert len(traffic) >= 3 and traffic[-1] - traffic[1] < 50_000
    assert max(gathered) < 5000


def test_refusals_name_the_row_and_the_groups(cluster):
    bias, source = np.ones((30, 2)), np.repeat([0, 1], 15)
    bias[25, 0] = -1
    with pytest.raises(ValueError, match="bias is -1 in row 25"):
        debias(da.from_array(bias, 10), source)
    with pytest.raises(ValueError, match=r"\[0\] and \[1\]"):
        debias(da.from_array(np.eye(2)[source], 10), source)
    with pytest.raises(ValueError, match="source contains 2"):
        debias(da.ones((30, 2), chunks=10), da.from_array(source + 1, 10))
    with pytest.raises(ValueError, match="Dask"):
        debias(np.ones(30)).mean(da.ones(30))


def test_losing_a_worker_changes_nothing(cluster, problem, monkeypatch):
    _, log_bias, source = problem
    expand, calls = BiasRows.expand, []

    def restart_a_worker_midway(rows, *arguments):
        calls.append(arguments)
        if len(calls) == 2:
            held = cluster.has_what()
            cluster.restart_workers([max(held, key=lambda worker: len(held[worker]))])
        return expand(rows, *arguments)

    monkeypatch.setattr(BiasRows, "expand", restart_a_worker_midway)
    # Built by a task, so that the scheduler can build a lost chunk again.
    result = debias(da.from_array(log_bias, (3000, 3)) + 0.0, source, log=True)
    assert len(calls) > 2
    assert_allclose(result.weights.compute(), debias(log_bias, source, True).weights, rtol=1e-9)


def test_dask_frames_keep_their_names(cluster, problem):
    pytest.importorskip("pyarrow")
    dd = pytest.importorskip("dask.dataframe")
    z, log_bias, source = problem
    frame = pd.DataFrame(log_bias, columns=list("abc")).assign(source=np.array(list("abc"))[source])
    frame = dd.from_pandas(frame, npartitions=3)
    result = debias(frame[list("abc")], frame["source"], log=True)
    assert result.samples == ("a", "b", "c")
    assert_same(result, debias(log_bias, source, log=True), z, z)


def test_mostly_empty_chunks(problem):
    z, log_bias, source = problem
    rows = (0,) * 40 + (7000,) + (0,) * 40 + (5000,)
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        result = debias(da.from_array(log_bias, (rows, 3)), da.from_array(source, (rows,)), True)
        assert_same(result, debias(log_bias, source, log=True), da.from_array(z, (rows,)), z)


def shuffled_frames(problem, method):
    dd = pytest.importorskip("dask.dataframe")
    z, log_bias, source = problem
    frame = pd.DataFrame(log_bias, columns=list("abc")).assign(source=source, z=z)
    frame["key"] = np.random.default_rng(0).integers(500, size=len(z))
    lazy = dd.from_pandas(frame, npartitions=3)
    other = dd.from_pandas(pd.DataFrame({"key": range(500), "extra": 1.0}), npartitions=3)
    merged = lazy.merge(other, on="key", broadcast=False, shuffle_method=method)
    return [merged] if method == "p2p" else [merged, lazy.shuffle("key", shuffle_method=method)]


@pytest.mark.parametrize(("scheduler", "method"), [("threads", "disk"), ("distributed", "p2p")])
def test_shuffled_and_merged_frames_stay_paired(problem, scheduler, method, cluster):
    z, log_bias, source = problem
    expected = debias(log_bias, source, log=True).mean(z)
    with pytest.importorskip("dask").config.set(scheduler=scheduler):
        for frame in shuffled_frames(problem, method):
            result = debias(frame[list("abc")], frame["source"], log=True)
            assert_allclose(result.mean(frame["z"]), expected, rtol=1e-7)
            for elsewhere in z, frame["z"].to_dask_array():
                with pytest.raises(ValueError, match=r"values cannot be paired.*persist"):
                    result.mean(elsewhere)
        with pytest.raises(ValueError, match="source cannot be paired"):
            debias(frame[list("abc")], source, log=True)
        frame = frame.persist()
        result = debias(frame[list("abc")], frame["source"].compute(), log=True)
        assert_allclose(result.mean(frame["z"].compute()), expected, rtol=1e-7)


@pytest.mark.parametrize("dtype", ["bool", "boolean", "Int64", "Float64", "int8[pyarrow]"])
def test_columns_of_any_numeric_type(problem, dtype):
    pytest.importorskip("pyarrow")
    dd = pytest.importorskip("dask.dataframe")
    z = problem[0][::50]
    frame = pd.DataFrame({"bias": np.exp(z / 9), "high": pd.Series(z > 0).astype(dtype)})
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        lazy = dd.from_pandas(frame, npartitions=2)
        result = debias(lazy["bias"])
        assert_allclose(result.mean(lazy["high"]), debias(frame["bias"]).mean(z > 0))
        if dtype != "bool":
            with pytest.raises(ValueError, match="missing"):
                result.mean(lazy["high"].where(lazy["bias"] > 1))


def test_a_result_outlives_its_cluster(problem):
    z, log_bias, source = problem
    options = {"processes": False, "n_workers": 1, "protocol": "tcp", "host": "127.0.0.1"}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    lazy = da.from_array(log_bias, (6000, 3))
    with distributed.Client(**options, dashboard_address=None, scheduler_kwargs=quiet):
        result, held = debias(lazy, source, log=True), debias(lazy.persist(), source, log=True)
    expected = debias(log_bias, source, log=True)
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        assert_same(pickle.loads(pickle.dumps(result)), expected, z, z)
        # Persisted rows went with the cluster, and what was computed from them stays.
        held = pickle.loads(pickle.dumps(held))
        assert_allclose(held.log_normalizers, expected.log_normalizers)
        assert_allclose(held.overlap, expected.overlap)
