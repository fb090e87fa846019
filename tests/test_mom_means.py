"""`median_of_means` and `median_of_u_statistics`, in memory."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from kernelthesis import benchmarks, experiments, median_of_means, median_of_u_statistics
from kernelthesis.benchmarks.measure import peak_bytes
from kernelthesis.mom.blocks import partition
from kernelthesis.mom.means import geometric_median
from kernelthesis.reference import geometric_median_reference

ESTIMATORS = [median_of_means, median_of_u_statistics]
SCHEMES = ["partition", "random", "incomplete"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_one_block_is_the_mean_and_n_blocks_the_median(rng):
    x = rng.lognormal(size=(101, 3))
    np.testing.assert_allclose(median_of_means(x, 1), x.mean(axis=0))
    np.testing.assert_array_equal(median_of_means(x, 101), np.median(x, axis=0))
    whole = median_of_means(x, 3, blocks="random", block_size=101)
    np.testing.assert_allclose(whole, x.mean(axis=0))
    assert isinstance(median_of_means(x[:, 0]), float)


@pytest.mark.parametrize("blocks", ["partition", "random"])
def test_sorted_data_has_the_law_of_a_plain_loop(blocks, rng):
    x = np.sort(rng.lognormal(size=60))

    def plain():
        if blocks == "partition":
            return np.median(rng.permutation(x)[:56].reshape(7, 8).mean(axis=1))
        return np.median([rng.choice(x, 8, replace=False).mean() for _ in range(7)])

    ours = [median_of_means(x, 7, blocks=blocks, random_state=rng) for _ in range(1000)]
    assert ks_2samp(ours, [plain() for _ in range(1000)]).pvalue > 1e-3


@pytest.mark.parametrize("estimate", ESTIMATORS)
@pytest.mark.parametrize("median", ["coordinate", "geometric"])
@pytest.mark.parametrize("size", [1e6, 1e200, -1.7e308])
def test_the_default_survives_the_documented_outliers(estimate, median, size, rng):
    x = rng.normal(1, 1, size=(10_000, 2))
    x[:50] = size
    np.testing.assert_allclose(estimate(x, median=median, random_state=0), 1, atol=0.6)


@pytest.mark.parametrize("estimate", ESTIMATORS)
def test_containers_agree_and_are_left_alone(estimate, rng):
    pd = pytest.importorskip("pandas")
    x = rng.integers(0, 200, size=(90, 3))
    x.flags.writeable = False
    state = np.random.get_state()[1].copy()
    expected = estimate(x.astype(float), random_state=1)
    forms = [x, x.tolist(), x.astype(np.uint8), x.astype(np.float32), x.astype(object)]
    forms += [np.asfortranarray(x), sparse.coo_matrix(x), sparse.csc_array(x)]
    forms += [pd.DataFrame(x), pd.DataFrame(x).astype("Int64")]
    for form in forms:
        np.testing.assert_allclose(estimate(form, random_state=1), expected, rtol=1e-13)
    np.testing.assert_allclose(estimate(sparse.csr_array(x.T), axis=1, random_state=1), expected)
    np.testing.assert_array_equal(np.random.get_state()[1], state)


@pytest.mark.parametrize("estimate", ESTIMATORS)
def test_axes(estimate, rng):
    x = rng.normal(size=(2, 50, 3))
    along = estimate(x, axis=-2, random_state=0)
    assert along.shape == (2, 3)
    assert along[1, 2] == pytest.approx(estimate(x[1, :, 2], random_state=0))
    assert estimate(x, axis=None, random_state=0) == estimate(x.ravel(), random_state=0)
    assert estimate(x, axis=1, median="geometric").shape == (2, 3)


@pytest.mark.parametrize("median", ["coordinate", "geometric"])
def test_constant_and_tiny_samples(median):
    x = np.full((1000, 2), 1e9 + 0.1)
    np.testing.assert_allclose(median_of_means(x, median=median), x[0], rtol=1e-14)
    for h, blocks in product(["variance", "covariance", "gini"], SCHEMES):
        assert not median_of_u_statistics(x, h, blocks=blocks, median=median).any()
    assert median_of_u_statistics([1, 1], "auc", [1]) == 0.5
    assert median_of_means([3]) == 3 and median_of_u_statistics([1, 3]) == 2


@pytest.mark.parametrize("scale", [1e-100, 1e-8, 1e8, 1e100])
def test_units_and_origin(scale, rng):
    x = rng.normal(size=(400, 3))
    for estimate, power, shift in [(median_of_means, 1, 1e6), (median_of_u_statistics, 2, 0)]:
        moved = estimate(scale * (x + 1e6), median="geometric", random_state=0) / scale**power
        expected = estimate(x, median="geometric", random_state=0)
        np.testing.assert_allclose(moved - shift, expected, atol=1e-7)


def test_a_memory_mapped_file_is_never_held_whole(tmp_path, rng):
    x = rng.normal(size=(100_000, 40)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for blocks in ("partition", "random"):
        np.testing.assert_array_equal(
            median_of_means(mapped, blocks=blocks, random_state=0),
            median_of_means(x, blocks=blocks, random_state=0),
        )
        assert peak_bytes(lambda b=blocks: median_of_means(mapped, blocks=b)) < x.nbytes / 3
    np.testing.assert_allclose(median_of_means(mapped, 1), x.mean(axis=0, dtype=float), atol=1e-12)


def test_geometric_median_matches_cvxpy(rng):
    for _ in range(8):
        points = rng.standard_t(2, size=(rng.integers(2, 15), 3)) * 10.0 ** rng.integers(-3, 1, 3)
        value = np.linalg.norm(points - geometric_median(points).coef, axis=1).sum()
        assert value == pytest.approx(geometric_median_reference(points)[1], rel=1e-7, abs=1e-8)


def test_geometric_median_converges_on_awkward_clouds(rng):
    for case in range(400):
        shape = rng.integers(1, 40), rng.integers(2, 6)
        points = rng.integers(3, size=shape) / 10 if case % 2 else rng.standard_cauchy(shape)
        points = points * (1 + 1e-16 * rng.integers(-3, 4, shape)) + rng.choice([0, 1e6])
        points = points * 10 ** rng.uniform(-rng.choice([0, 3, 8]), 0, shape[1])
        solution = geometric_median(points)
        best_point = np.linalg.norm(points - points[:, None], axis=2).sum(axis=1).min()
        assert solution.converged, case
        assert solution.objective <= best_point * (1 + 1e-9)


PAIR_FUNCTIONS = {
    "variance": lambda a, b: (a - b) ** 2 / 2,
    "gini": lambda a, b: np.abs(a - b),
    "covariance": lambda a, b: (a - b)[..., :, None] * (a - b)[..., None, :] / 2,
}


@pytest.mark.parametrize("name", PAIR_FUNCTIONS)
@pytest.mark.parametrize("n_blocks", [1, 4, 5, 20])
def test_u_statistics_match_a_loop_over_pairs(name, n_blocks, rng):
    x, h = rng.integers(6, size=(41, 2)).astype(float), PAIR_FUNCTIONS[name]
    blocks = x[partition(41, n_blocks, np.random.default_rng(5))]
    means = [np.mean([h(a, b) for a, b in combinations(rows, 2)], axis=0) for rows in blocks]
    for given in (name, h):
        estimate = median_of_u_statistics(x, given, n_blocks=n_blocks, random_state=5)
        np.testing.assert_allclose(estimate, np.median(means, axis=0), atol=1e-13)


@pytest.mark.parametrize("blocks", SCHEMES)
@pytest.mark.parametrize("options", [{}, {"delta": 0.05}, {"block_size": 30}])
def test_every_scheme_finds_the_truth(blocks, options, rng):
    x, y = rng.normal(1, 1, size=4000), rng.normal(size=3000)

    def estimate(*arguments):
        return median_of_u_statistics(x, *arguments, blocks=blocks, random_state=0, **options)

    assert estimate() == pytest.approx(1, abs=0.1)
    assert estimate("gini") == pytest.approx(2 / np.sqrt(np.pi), abs=0.06)
    assert estimate("auc", y) == pytest.approx(0.7602, abs=0.03)
    assert estimate("auc", y) == pytest.approx(estimate(np.greater, y))
    assert estimate("covariance", -2 * x) == pytest.approx(-2 * estimate())
    assert estimate(PAIR_FUNCTIONS["variance"]) == pytest.approx(estimate())


def test_two_samples_with_one_block(rng):
    x, y = rng.integers(1, 6, size=300), rng.integers(5, size=400)
    auc = roc_auc_score(np.arange(700) < 300, np.append(x, y))
    assert median_of_u_statistics(x, "auc", y, n_blocks=1) == pytest.approx(auc)
    difference = median_of_u_statistics(x, np.subtract, y, n_blocks=1)
    assert difference == pytest.approx(x.mean() - y.mean())
    z = rng.normal(size=(50, 5))
    cross = median_of_u_statistics(z[:, :2], "covariance", z[:, 2:], n_blocks=1)
    np.testing.assert_allclose(cross, np.cov(z.T)[:2, 2:])


def test_a_geometric_covariance_is_positive_semidefinite(rng):
    x = rng.standard_t(2, size=(60, 12))
    covariance = median_of_u_statistics(x, "covariance", median="geometric", random_state=0)
    np.testing.assert_allclose(covariance, covariance.T, atol=1e-12)
    assert np.linalg.eigvalsh(covariance).min() > -1e-9


def test_objects_reach_a_function_untouched():
    assert median_of_u_statistics(["a", "b", "a"], np.equal, n_blocks=1) == pytest.approx(1 / 3)
    overlap = np.vectorize(lambda a, b: len(a & b))
    assert median_of_u_statistics([{1, 2}, {2}, {1, 2}], overlap) == pytest.approx(4 / 3)


@pytest.mark.parametrize("two_samples", [False, True])
def test_a_function_never_gets_all_pairs_at_once(two_samples, rng):
    x = rng.normal(size=3000)
    y = x if two_samples else None
    peak = peak_bytes(lambda: median_of_u_statistics(x, np.maximum, y, n_blocks=1))
    assert peak < 8 * len(x) ** 2 / 20


@pytest.mark.parametrize("estimate", ESTIMATORS)
@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([1, np.nan, 2], {}, "x contains NaN"),
        ([1, np.inf, 2], {}, "x contains NaN or infinity"),
        (np.ma.masked_equal([1, 2, 3], 2), {}, "masked"),
        ([], {}, "at least one value"),
        (3.0, {}, "at least one value"),
        (["a", "b"], {}, "real numbers"),
        ([1j, 2], {}, "real numbers"),
        (range(20), {"n_blocks": 21}, "n_blocks=21 is too many"),
        (range(20), {"n_blocks": 2.5}, "n_blocks must be an integer"),
        (range(20), {"delta": 1e-9}, "smallest delta"),
        (range(20), {"delta": 0.1, "n_blocks": 3}, "not both"),
        (range(20), {"tau": 0.1}, "give delta too"),
        (range(20), {"block_size": 21}, "block_size=21"),
        (range(20), {"block_size": 7, "n_blocks": 3}, "disjoint blocks"),
        (range(20), {"blocks": "other"}, "blocks must be one of"),
        (range(20), {"median": "other"}, "median must be one of"),
        (range(20), {"axis": 1}, "axis 1"),
    ],
)
def test_bad_input(estimate, x, options, message):
    with pytest.raises(ValueError, match=message):
        estimate(x, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1],), "no pair"),
        (([1, 2], "skewness"), "h must be one of"),
        (([1, 2], "auc"), "needs y"),
        (([1, 2], "auc", [np.nan]), "y contains NaN"),
        (([1, 2], "auc", [[1, 2]]), "same columns"),
        (([1, 2], "variance", [1, 2]), "one sample"),
        (([1, 2], "covariance", [1, 2, 3]), "paired"),
        (([1, 2], np.subtract), "symmetric"),
        (([1, 2], np.dot), "one value for each pair"),
        (([1, 2], lambda a, b: a * np.nan), "h returned NaN"),
    ],
)
def test_bad_pair_function(arguments, message):
    with pytest.raises(ValueError, match=message):
        median_of_u_statistics(*arguments)


def test_the_experiment():
    risks, _, rare, skewed = experiments.means(quick=True).tables.values()
    assert risks[0]["normal"].mean == pytest.approx(1 / 1000, rel=0.3)
    assert risks[1]["normal"].mean == pytest.approx(np.pi / 2 / 1000, rel=0.3)
    assert rare[1]["corrupted normal"] < rare[0]["corrupted normal"] / 10
    assert skewed[3]["bias"] < skewed[2]["bias"] < skewed[1]["bias"] < 0


def test_the_benchmark_has_a_target_on_every_line():
    assert [line.value > 0 for line in benchmarks.means(quick=True)] == [True] * 3


def test_a_frame_of_mixed_numbers_reaches_a_pair_function_as_floats():
    def distance(a, b):
        return np.linalg.norm(a - b, axis=1)

    frame = pd.DataFrame({"size": [0.0, 0.75], "owner": [False, True]})
    assert median_of_u_statistics(frame, distance) == 1.25


@pytest.mark.parametrize("h", ["variance", "gini", np.maximum])
@pytest.mark.parametrize("block_size", [None, 20])
def test_a_vector_and_a_column_are_cut_into_the_same_blocks(h, block_size):
    x = np.random.default_rng(0).normal(size=1003)
    options = {"n_blocks": 7, "block_size": block_size, "random_state": 1}
    column = median_of_u_statistics(x[:, None], h, **options)
    assert median_of_u_statistics(x, h, **options) == pytest.approx(column[0], rel=1e-12)
