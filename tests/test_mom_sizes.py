"""Median-of-means on wide, sparse and long data: the work follows the job, or is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from kernelthesis import (
    MoMClassifier,
    MoMMetricLearner,
    MoMRegressor,
    median_of_means,
    median_of_u_statistics,
)
from kernelthesis._core import memory
from kernelthesis.benchmarks.measure import peak_bytes
from kernelthesis.mom.ranking import concordance, weighted_concordance

rng = np.random.default_rng(0)


@pytest.mark.parametrize("n_values", [2, 7, 1000])
def test_weighted_concordance_counts_every_pair(n_values):
    y, scores = rng.integers(n_values, size=(2, 200)) * 1.0
    weights = rng.integers(4, size=200) * 1.0
    pairs = (y[:, None] > y) * np.outer(weights, weights)
    expected = np.sum(pairs * np.heaviside(scores[:, None] - scores, 0.5)) / pairs.sum()
    assert weighted_concordance(y, scores, weights) == pytest.approx(expected)


def test_weighted_concordance_on_five_billion_pairs():
    y = rng.normal(size=100_000)
    scores = y + rng.normal(size=len(y))
    assert weighted_concordance(y, scores, np.ones(len(y))) == pytest.approx(concordance(y, scores))


@pytest.mark.parametrize("learner", [MoMRegressor, MoMMetricLearner])
def test_a_wide_table_needs_no_square_of_its_columns(learner):
    X = rng.normal(size=(12, 2500))
    model = learner(random_state=0)
    assert peak_bytes(lambda: model.fit(X, X[:, 0] > 0)) < 8 * 2500**2 / 5


@pytest.mark.parametrize("median", ["coordinate", "geometric"])
def test_a_sparse_matrix_is_never_made_dense(median):
    block = rng.exponential(size=(200, 3))
    columns = [5, 70_000, 999_999]
    x = sparse.csr_array(
        (block.ravel(), np.tile(columns, 200), 3 * np.arange(201)), shape=(200, 1_000_000)
    )
    options = {"median": median, "random_state": 0}
    estimate = median_of_means(x, **options)
    assert_allclose(estimate[columns], median_of_means(block, **options))
    assert np.count_nonzero(estimate) == 3
    assert peak_bytes(lambda: median_of_means(x, **options)) < 2 * estimate.nbytes
    assert not median_of_means(sparse.csr_array((9, 4)), **options).any()


def test_oversize_work_is_refused_at_once(monkeypatch):
    wide = MoMMetricLearner(n_blocks=1).fit(rng.normal(size=(6, 2000)), [0, 1] * 3)
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e7)
    huge = sparse.eye_array(200, 5_000_000, format="csr")
    calls = {
        "2,000 classes": lambda: MoMClassifier().fit(np.ones((4000, 1)), np.arange(4000) // 2),
        "Use components_": lambda: wide.metric_,
        "sparse x": lambda: median_of_u_statistics(huge),
        "fewer columns": lambda: median_of_means(huge, axis=None),
        "covariance matrices": lambda: median_of_u_statistics(np.ones((9, 3000)), "covariance"),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
