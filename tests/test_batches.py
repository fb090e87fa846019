"""The batch engine, on threads and on Dask, and the reader of Dask collections."""

import os
import threading
import time
from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from kernelthesis import median_of_means
from kernelthesis._core import batches
from kernelthesis._core.batches import ComputedRows, count_threads, open_batches, read_dask

X = np.random.default_rng(0).lognormal(sigma=8, size=(1000, 3))


def column_sums(batch):
    return (batch.arrays[0].sum(axis=0),)


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_any_number_of_threads_gives_the_same_digits():
    def slow_at_first(batch):
        time.sleep(0.02 * (batch.rows.start == 0))
        return column_sums(batch)

    totals = [open_batches(X, size=7, n_jobs=n).total(slow_at_first) for n in (1, 2, 5, -1, None)]
    assert all(np.array_equal(total, totals[0]) for total in totals)
    assert_allclose(totals[0][0], X.sum(axis=0))


def test_threads_get_one_blas_thread_each_and_the_callers_settings():
    def look(batch):
        return ([(*blas_threads(), sklearn.get_config()["working_memory"], np.geterr()["over"])],)

    with threadpool_limits(2), sklearn.config_context(working_memory=5), np.errstate(over="raise"):
        before = blas_threads()
        assert open_batches(X, size=500, n_jobs=2).total(look) == ([(1, 5, "raise")] * 2,)
        assert blas_threads() == before
    with threadpool_limits(1):
        assert count_threads(None) == 1


def test_another_package_s_serial_blas_does_not_cost_the_threads(monkeypatch):
    pools = [{"num_threads": 4}, {"num_threads": 1}]  # cvxpy's SCS loads one like the second
    monkeypatch.setattr(batches._blas().libraries, "info", lambda: pools)
    monkeypatch.setattr(batches, "cpu_count", lambda: 8)
    assert count_threads(None) == 4


@pytest.mark.parametrize("where", ["visit", "combine"])
def test_an_interrupt_leaves_no_thread_running(where):
    visited = []

    def visit(batch):
        visited.append(batch.rows.start)
        if where == "visit" and batch.rows.start == 5:
            raise KeyboardInterrupt
        return (1,)

    def combine(left, right):
        if where == "combine":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as traceback_kept_alive:
        open_batches(X, size=1, n_jobs=3).total(visit, combine)
    assert traceback_kept_alive and len(visited) < 20
    assert not [t for t in threading.enumerate() if t.name.startswith("kernelthesis")]


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all", True])
def test_impossible_n_jobs(n_jobs):
    with pytest.raises(ValueError, match="n_jobs"):
        count_threads(n_jobs)


def test_rows_are_read_in_place_or_computed_by_the_batch(tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")

    def visit(batch):
        assert np.shares_memory(batch.arrays[0], mapped)
        return batch.arrays[1]

    batches = open_batches(mapped, ComputedRows(np.log, X, 3), size=64)
    assert_array_equal(batches.each(visit, (3,)), np.log(X))


def test_a_pass_loads_each_chunk_once():
    loads = Counter()

    def load(chunk, block_id=None):
        loads[block_id] += 1
        return chunk

    lazy = da.from_array(X, chunks=(300, 3)).map_blocks(load, meta=X[:0])
    batches = open_batches(lazy[:, :2], lazy[:, 2], size=64)
    for passes in (1, 2):
        assert_allclose(batches.total(column_sums)[0], X[:, :2].sum(axis=0))
        assert list(loads.values()) == [passes] * 4


def assert_paired(reorder):
    ids = np.random.default_rng(0).permutation(4000)
    frame = dd.from_pandas(pd.DataFrame({"key": ids % 97, "a": ids, "b": -ids}), npartitions=8)
    if reorder == "shuffle":
        frame = frame.shuffle("key")
    else:
        other = dd.from_pandas(pd.DataFrame({"key": range(97), "c": 1.0}), npartitions=4)
        frame = frame.merge(other, on="key", broadcast=False)
    batches = open_batches(*read_dask(frame[["a"]]), *read_dask(frame["b"]), size=100)
    for _ in range(2):
        total = batches.total(lambda b: (np.sum(b.arrays[0][:, 0] == -b.arrays[1]),))
        assert total == (4000,)


@pytest.mark.parametrize("reorder", ["shuffle", "merge"])
def test_a_lazy_frames_columns_stay_paired_with_no_cluster(reorder):
    with dask.config.set(scheduler="threads", num_workers=4):
        assert_paired(reorder)


@pytest.mark.parametrize("dtype", ["bool", "boolean", "Int64", "Float32", "int64[pyarrow]"])
def test_column_types(dtype):
    values = [1, 0, 1 if dtype == "bool" else np.nan]
    frame = pd.DataFrame({"a": pd.Series(values).astype(dtype), "b": 2.0, "name": list("xyz")})
    frame = dd.from_pandas(frame, npartitions=2)
    column, table, names = read_dask(frame["a"], frame[["a", "b"]], frame["name"])
    assert_array_equal(column.compute(), values)
    assert_array_equal(table.compute(), np.c_[values, [2, 2, 2]])
    assert list(names.compute()) == list("xyz")


@pytest.mark.parametrize("form", ["series", "frame", "array", "unsized array"])
def test_values_count_and_not_the_declared_type(form):
    table = dd.from_pandas(pd.DataFrame({"a": [3, 4, 1, 2]}), npartitions=2).clip(lower=1.5)
    lazy = {
        "series": table["a"],
        "frame": table,
        "array": table["a"].to_dask_array(lengths=(2, 2)),
        "unsized array": table.values,
    }[form]
    (read,) = read_dask(lazy)
    assert_array_equal(read.rechunk(-1).compute().ravel(), [3, 4, 1.5, 2])
    assert median_of_means(lazy, n_blocks=1) == 2.625


def test_integers_in_a_block_of_declared_floats_round_nothing():
    blocks = [dask.delayed(np.array)(values) for values in ([3, 4], [1.5, 2])]
    lazy = da.concatenate([da.from_delayed(block, (2,), float) for block in blocks])
    assert_array_equal(read_dask(lazy)[0].rechunk(-1).compute(), [3, 4, 1.5, 2])


def test_masks_and_unknown_lengths():
    lazy = da.from_array(np.ma.masked_equal([1, -999, 3], -999), chunks=2, asarray=False)
    assert_array_equal(read_dask(lazy)[0].compute(), [1, np.nan, 3])
    lazy = da.from_array(X, chunks=(300, 2))
    large = lazy[lazy[:, 0] > 1]
    assert_array_equal(read_dask(large)[0].compute(), X[X[:, 0] > 1])
    assert np.isnan(large.shape[0])


@pytest.mark.parametrize("reorder", ["shuffle", "merge"])
def test_a_cluster_pairs_them_too_and_no_key_collides(cluster, reorder):
    assert_paired(reorder)
    assert not [line for _, line in cluster.get_scheduler_logs() if "run_spec" in line]


def test_a_lost_workers_state_is_rebuilt(cluster, tmp_path):
    marker = tmp_path / "stopped"

    def count(batch):
        batch.state["visits"] = batch.state.get("visits", 0) + 1
        if batch.state["visits"] == 3 and batch.rows.start == 500 and not marker.exists():
            marker.touch()
            os._exit(1)
        return (batch.state["visits"],)

    batches = open_batches(da.from_array(X, chunks=(250, 3)), size=125)
    assert [batches.total(count, keep=True)[0] for _ in range(4)] == [8, 16, 24, 32]
    assert marker.exists()
    cluster.wait_for_workers(2)
