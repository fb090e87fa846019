"""`median_of_means` on Dask arrays."""

import os

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

from kernelthesis import TournamentSearch, median_of_means, median_of_u_statistics

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

X = np.random.default_rng(0).lognormal(size=(301, 4))


@pytest.mark.parametrize(
    "chunks", [(-1, -1), ((0, 200, 1, 0, 100), -1), ((150, 151), (1, 3)), (40, (2, 0, 2))]
)
def test_exact_cases_on_any_chunks(cluster, chunks):
    x = da.from_array(X, chunks=chunks)
    np.testing.assert_allclose(median_of_means(x, 1), X.mean(axis=0))
    np.testing.assert_allclose(median_of_means(x.T, 301, axis=1), np.median(X, axis=0))
    np.testing.assert_allclose(median_of_means(x, 1, axis=None), X.mean())
    whole = median_of_means(x, 2, blocks="random", block_size=301)
    np.testing.assert_allclose(whole, X.mean(axis=0))


@pytest.mark.parametrize("blocks", ["partition", "random"])
def test_one_band_of_rows_equals_numpy(cluster, blocks):
    options = {"blocks": blocks, "median": "geometric", "delta": 0.1, "random_state": 3}
    estimate = median_of_means(da.from_array(X, chunks=(-1, 1)), **options)
    assert isinstance(estimate, np.ndarray)
    np.testing.assert_allclose(estimate, median_of_means(X, **options))


def test_unknown_chunk_sizes(cluster):
    x = da.from_array(np.sort(X[:, 0]), chunks=50)
    large = x[x > 1]
    assert median_of_means(large, 1) == pytest.approx(X[X[:, 0] > 1, 0].mean())
    assert np.isnan(large.shape[0])
    with pytest.raises(ValueError, match="at least one value"):
        median_of_means(x[x < 0])


@pytest.mark.parametrize("blocks", ["partition", "random"])
def test_the_distribution_is_that_of_numpy(blocks):
    ordered = np.sort(X[:, 0])
    x = da.from_array(ordered, chunks=((220, 0, 6, 75),))
    with dask.config.set(scheduler="synchronous"):
        chunked = [median_of_means(x, blocks=blocks, random_state=seed) for seed in range(200)]
    plain = [median_of_means(ordered, blocks=blocks, random_state=s) for s in range(200, 1200)]
    assert ks_2samp(chunked, plain).pvalue > 1e-3


def test_rows_stay_on_the_workers(cluster):
    def bytes_sent(dask_worker):
        return dask_worker.transfer_outgoing_bytes_total

    x = da.random.default_rng(0).normal(size=(1_000_000, 2), chunks=(250_000, 2)).persist()
    before = sum(cluster.run(bytes_sent).values())
    np.testing.assert_allclose(median_of_means(x, 101, random_state=0), 0, atol=0.005)
    assert 0 < sum(cluster.run(bytes_sent).values()) - before < x.nbytes / 1000


def test_bad_values_and_refusals(cluster):
    x = da.from_array(np.append(X[:, 0], np.nan), chunks=100)
    with pytest.raises(ValueError, match="x contains NaN"):
        median_of_means(x)
    with pytest.raises(ValueError, match="cannot run on Dask"):
        median_of_u_statistics(x)
    with pytest.raises(ValueError, match="cannot run on Dask"):
        TournamentSearch([]).fit(x[:, None], x)


def test_losing_a_worker_changes_nothing(cluster, tmp_path):
    marker, here = tmp_path / "stopped", os.getpid()

    def stop_a_worker_once(chunk, block_id=None):
        if block_id == (5, 0) and os.getpid() != here and not marker.exists():
            marker.touch()
            os._exit(1)
        return chunk

    x = da.from_array(X, chunks=(40, -1))
    estimate = median_of_means(x.map_blocks(stop_a_worker_once, dtype=float), random_state=0)
    assert marker.exists()
    np.testing.assert_array_equal(estimate, median_of_means(x, random_state=0))
    cluster.wait_for_workers(2)


def test_the_columns_of_a_shuffled_frame_stay_paired():
    table = pd.DataFrame({"key": np.arange(301) % 17, "a": X[:, 0], "b": -X[:, 0]})
    frame = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=6)
    with dask.config.set(scheduler="threads", num_workers=4):
        a, b = median_of_means(frame.shuffle("key", shuffle_method="disk")[["a", "b"]], 11)
    assert a == pytest.approx(-b) and a == pytest.approx(X[:, 0].mean(), rel=0.3)


def test_the_values_of_a_dask_series_count_and_not_its_declared_dtype():
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    clipped = dd.from_pandas(pd.Series([1, 2, 3, 4]), npartitions=2).clip(lower=1.5)
    assert median_of_means(clipped, n_blocks=1) == pytest.approx(2.625)
