from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.metrics import f1_score, r2_score

from kernelthesis._core.rows import dense
from kernelthesis.features.candidates import candidate_pool
from kernelthesis.features.decoding import Decoder, decode, decode_scores, decode_top_k
from kernelthesis.features.items import as_items, distinct, distinct_items
from kernelthesis.features.maps import embed
from kernelthesis.features.scores import row_scores
from kernelthesis.kernels import Linear, Precomputed, Spectrum, Tanimoto

LABELS = np.random.default_rng(0).integers(0, 2, (40, 4)).astype(np.uint8)
CONTAINERS = {
    "array": lambda Y: Y,
    "sparse": sparse.csr_matrix,
    "frame": lambda Y: pd.DataFrame(Y, columns=list("abcd")),
}


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    "items",
    [
        ["b", "a", "b"],
        [{1}, {2}, frozenset({1})],
        [["a"], ["a", "b"], ["a"]],
        [{"a": [1]}, {"a": [2]}, {"a": [1]}],
        [Point(1), Point(2), Point(1)],
        [np.ones(2), np.ones(3), np.ones(2)],
        [0.0, 1.0, -0.0],
        pd.Series(["b", "a", "b"], index=[7, 8, 9]),
    ],
)
def test_equal_items_are_one_candidate(items):
    first, position = distinct(as_items(items))
    assert sorted(first) == [0, 1]
    assert first[position].tolist() == [0, 1, 0]


@pytest.mark.parametrize("wrap", CONTAINERS.values(), ids=CONTAINERS)
def test_containers_come_back_in_one_order(wrap):
    known = distinct_items(wrap(LABELS[::-1]))
    np.testing.assert_array_equal(dense(known), distinct_items(LABELS))
    H = LABELS[:3] + 0.1
    for candidates in (None, wrap(LABELS), [wrap(LABELS[i : i + 5]) for i in range(3)]):
        decoded = decode(Decoder(Linear(), known), [H], 3, candidates)
        assert type(decoded) is type(wrap(LABELS))
        assert np.asarray(dense(decoded)).dtype == np.uint8
        np.testing.assert_array_equal(dense(decoded), LABELS[:3])


@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_small_blocks_agree_with_brute_force(offset):
    rng = np.random.default_rng(1)
    Y, H = rng.normal(size=(200, 3)) + offset, rng.normal(size=(9, 3)) + offset
    decoder, squares = Decoder(Linear(), Y), cdist(H, Y, "sqeuclidean")
    with config_context(working_memory=0.002):
        top = decode_top_k(decoder, [H[:4], H[4:]], 9, 5)
        own = decode_scores(decoder, [H[:4], H[4:]], 9, [Y[i:] for i in range(9)])
    np.testing.assert_array_equal(top, Y[squares.argsort(axis=1)[:, :5]])
    for i, scores in enumerate(own):
        np.testing.assert_allclose(scores, -squares[i, i:], atol=1e-12)


def test_coordinates_and_coefficients_give_the_same_distances():
    kernel, words = Spectrum(2), as_items(["abc", "bcd", "abab"])
    features, V = embed(kernel, words)
    B, new = np.array([[0.2, 0.5, 0.1]]), ["abcd", "zzz"]
    expected = 2 * B @ kernel(words, new) - kernel.diag(new) - B @ kernel(words) @ B.T
    np.testing.assert_allclose(decode_scores(Decoder(kernel, words, words), [B], 1, new), expected)
    by_root = Decoder(kernel, words, features.basis, features.root)
    np.testing.assert_allclose(decode_scores(by_root, [B @ V], 1, new), expected)


@pytest.mark.parametrize(
    "known, candidates, sizes",
    [
        (["a"], {"a", "b"}, None),
        (["a"], [{"a", "b"}, {"c"}], [2, 1]),
        ([{1}], [{1}, set()], None),
        ([{1}], [[{1}, set()], [set()]], [2, 1]),
        ([("a",)], [("a", "b"), ("c",)], None),
        ([("a",)], {0: [("a", "b")], 1: [("c",)]}, [1, 1]),
        ([1], range(5), None),
        ([1], np.arange(6).reshape(2, 3), [3, 3]),
        ([[1, 2]], np.ones((2, 2)), None),
        ([[1, 2]], np.ones((2, 3, 2)), [3, 3]),
    ],
)
def test_depth_tells_shared_candidates_from_each_rows_own(known, candidates, sizes):
    starts = candidate_pool(candidates, as_items(known), 2).starts
    assert (starts if starts is None else np.diff(starts).tolist()) == sizes


@pytest.mark.parametrize(
    "known, candidates, message",
    [
        (["a"], [["a"], ["b"], ["c"]], "3 sets for 2 rows"),
        (["a"], [["a"], []], r"candidates\[1\] is empty"),
        (["a"], [], "candidates is empty"),
        (["a"], "abc", "sequence of items"),
        (["a"], {1: ["a"]}, "keys 0 to 1"),
        ([[1, 2]], [[1, 2, 3]], "shape"),
        (pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [1], "a": [2]}), "columns"),
        ([[1, 2]], [[1, np.nan]], "NaN"),
    ],
)
def test_bad_candidates_are_named(known, candidates, message):
    with pytest.raises(ValueError, match=message):
        candidate_pool(candidates, as_items(known), 2)


def decoded_score(kernel, y, decoded, weights=None):
    return np.average(row_scores(kernel, y, decoded, weights), weights=weights)


def test_score_suits_the_outputs():
    A, B, w = LABELS[:20], LABELS[20:], np.arange(20.0)
    f1 = f1_score(A, B, average="samples", zero_division=1, sample_weight=w)
    sets = [[set(np.flatnonzero(row)) for row in Y] for Y in (A, B)]
    assert decoded_score(Linear(), A, sparse.csr_array(B), w) == pytest.approx(f1)
    assert decoded_score(Tanimoto(), sets[0], as_items(sets[1]), w) == pytest.approx(f1)
    assert decoded_score(Linear(), 2 * A, 2 * B) == pytest.approx(r2_score(A, B))
    assert decoded_score(Linear(), 2.0 * A - 1, 2.0 * B - 1, w) == pytest.approx(f1)
    for flat in np.c_[A, np.full(20, 0.1)], np.c_[B, np.full(20, 0.1)], np.c_[B, np.ones(20)]:
        truth = np.c_[A, np.full(20, 0.1)]
        expected = (4 * r2_score(A, flat[:, :4], sample_weight=w) + (flat[0, 4] == 0.1)) / 5
        assert decoded_score(Linear(), truth, flat, w) == pytest.approx(expected)
    assert decoded_score(Linear(), list(map(tuple, A)), B, w) == pytest.approx(f1)
    assert decoded_score(2.0 * Precomputed(np.eye(9)), [1, 8], np.array([1, 7])) == 0.5


def test_signed_sparse_rows_sort_as_dense_ones_do():
    rows = np.random.default_rng(2).integers(-1, 2, (60, 3))
    expected = np.unique(rows, axis=0)
    np.testing.assert_array_equal(distinct_items(rows), expected)
    np.testing.assert_array_equal(distinct_items(sparse.csr_array(rows)).toarray(), expected)
