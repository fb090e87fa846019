"""The block sampler, and the plans that size the blocks."""

import math
import re
from collections import Counter

import numpy as np
import pytest
from scipy.stats import binom, chisquare, hypergeom

from kernelthesis import block_plan
from kernelthesis.mom.blocks import (
    chunk_counts,
    chunk_members,
    draw_counts,
    partition,
    random_blocks,
)
from kernelthesis.mom.plan import default_n_blocks


@pytest.mark.parametrize(("n", "m"), [(1, 1), (10, 10), (10, 3), (1001, 7)])
def test_partition_is_disjoint(n, m):
    blocks = partition(n, m, np.random.default_rng(0))
    assert blocks.shape == (m, n // m)
    assert len(set(blocks.flat) & set(range(n))) == blocks.size


@pytest.mark.parametrize(("n", "b"), [(8, 2), (5, 3), (12, 3), (4, 1)])
def test_random_blocks_are_uniform_subsets(n, b):
    counts = Counter(map(frozenset, random_blocks(n, 20_000, b, np.random.default_rng(1)).tolist()))
    assert len(counts) == math.comb(n, b) and {len(block) for block in counts} == {b}
    assert chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("disjoint", [True, False])
def test_chunked_blocks_have_the_law_of_unchunked_ones(disjoint):
    rng, sizes, seen = np.random.default_rng(2), [3, 0, 2], Counter()
    for _ in range(2000):
        blocks = [set(), set()]
        counts = chunk_counts(sizes, 2, 2, disjoint, rng)
        for start, size, row in zip([0, 3, 3], sizes, counts, strict=True):
            members = start + chunk_members(size, row, disjoint, rng)
            blocks[0] |= set(members[: row[0]])
            blocks[1] |= set(members[row[0] :])
        seen[tuple(map(frozenset, blocks))] += 1
    assert len(seen) == (10 * 3 if disjoint else 10 * 10)
    assert chisquare(list(seen.values())).pvalue > 1e-3


def test_urns_of_billions():
    taken = draw_counts(np.tile([4 * 10**10, 10**10], (2000, 1)), 10**10, np.random.default_rng(0))
    law = hypergeom(5e10, 1e10, 1e10)
    assert (taken.sum(axis=1) == 10**10).all()
    assert taken[:, 1].mean() == pytest.approx(2e9, abs=4 * law.std() / math.sqrt(2000))
    assert taken[:, 1].std() == pytest.approx(law.std(), rel=0.06)


def test_plans_by_hand():
    plan = block_plan(1000, 0.001)
    assert (plan.n_blocks, plan.block_size) == (32, 31)
    assert plan.radius(2.0) == pytest.approx(math.sqrt(12))
    plan = block_plan(1000, 0.001, "random", 0.45)
    assert (plan.n_blocks, plan.block_size) == (1521, 23)
    assert plan.radius(1.0) == pytest.approx((0.45 - math.sqrt(math.log(2000) / 86)) ** -0.5)
    plan = block_plan(1000, 0.001, "incomplete", 0.45)
    assert (plan.n_blocks, plan.block_size) == (1521, 11)
    assert plan.radius(1.0) == pytest.approx((0.45 - math.sqrt(math.log(2000) / 90)) ** -0.5)
    assert block_plan((1000, 500), 0.001).block_size == (31, 15)
    assert block_plan((1000, 500), 0.001, "random", 0.45).block_size == (23, 11)
    assert block_plan(10, 0.99).n_blocks == 1


def test_plans_keep_their_promise():
    rng = np.random.default_rng(3)
    for _ in range(200):
        n, o = int(rng.integers(20_000, 10**6)), int(rng.choice([0, 1, 30]))
        delta, tau = 10 ** rng.uniform(-9, -0.01), rng.uniform(0.1, 0.49)
        plan = block_plan(n, delta, n_outliers=o)
        m = plan.n_blocks
        assert binom(m, plan.miss_probability).sf(math.ceil(m / 2 - o) - 1) <= delta
        plan = block_plan(n, delta, "random", tau, n_outliers=o)
        m, b = plan.n_blocks, plan.block_size
        slack = tau - plan.miss_probability - o * b / n
        assert math.exp(-2 * (n // b) * slack**2) <= delta / 2 * (1 + 1e-9)
        assert binom(m, tau).sf(math.ceil(m / 2) - 1) <= delta / 2
        if o == 0:
            assert plan.radius(1 / b) <= 1.5 * math.sqrt(3 * math.log(2 / delta) / (n * tau**3))


@pytest.mark.parametrize("blocks", ["partition", "random", "incomplete"])
@pytest.mark.parametrize("options", [{}, {"min_block_size": 2}, {"n_outliers": 1}])
def test_the_smallest_delta_is_named_and_works(blocks, options):
    with pytest.raises(ValueError, match="smallest delta") as caught:
        block_plan(61, 1e-300, blocks, **options)
    smallest = float(re.search(r"support is (\S+)\.$", str(caught.value))[1])
    assert block_plan(61, smallest, blocks, **options).radius(1.0) > 0
    with pytest.raises(ValueError, match="smallest delta"):
        block_plan(61, 0.98 * smallest, blocks, **options)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((3, 0.1, "random"), {}, "no delta"),
        ((30, 0.1), {"n_outliers": 10}, "no delta"),
        ((100, 0.1, "random"), {"n_outliers": 10}, "no delta"),
        ((100, 1.0), {}, "delta"),
        ((100, 0.1, "random", 0.5), {}, "tau"),
        ((100, 0.1, "partition", 0.3), {}, "tau"),
        ((100, 0.1, "disjoint"), {}, "blocks"),
        ((100.5, 0.1), {}, "n_samples"),
        (((9, 9, 9), 0.1), {}, "n_samples"),
    ],
)
def test_impossible_plans(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        block_plan(*arguments, **options)


def test_default_count():
    assert [default_n_blocks(n) for n in (1, 2, 3, 9, 10, 10_000)] == [1, 1, 3, 3, 5, 101]
    assert [default_n_blocks(n, 2) for n in (2, 5, 6, 10)] == [1, 1, 3, 5]
