"""The views of a column, against plain formulas, and the properties that every kind must have."""

import pickle
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator
from scipy import sparse

from kernelthesis.data.columns import Categories, Items, Numbers, Vectors
from kernelthesis.kernels import Gaussian, Spectrum, molecules
from kernelthesis.kernels import sparse as sparse_kernels
from kernelthesis.kernels.text import words_and_pairs
from kernelthesis.kernels.views import fit_views


def items(kind, cells):
    return Items("cells", kind, np.fromiter(cells, dtype=object))


TEXTS = ["green tea, green tea", "black tea", None, "很好吃", "", "black tea", "new green words"]
SMILES = ["CCO", "C[C@H](N)C(=O)O", None, "c1ccccc1O", "C", "CCO", "CCCCCCCCS"]
SETS = [{"a", "b"}, {"b"}, None, {1, "c"}, set(), {"b"}, {"b", "new"}]
ARRAYS = np.random.default_rng(0).normal(size=(7, 12)).cumsum(axis=1)
ARRAYS[2] = ARRAYS[3, 4] = np.nan
NUMBERS = Numbers("cells", ARRAYS[:, 0])
CASES = {
    "text": (items("text", TEXTS), None),
    "molecule": (items("molecule", SMILES), None),
    "set": (items("set", [cell if cell is None else frozenset(cell) for cell in SETS]), None),
    "vector": (Vectors("cells", "vector", ARRAYS), None),
    "curve": (Vectors("cells", "curve", ARRAYS), None),
    "own on text": (items("text", TEXTS), Spectrum(k=2)),
    "own on numbers": (NUMBERS, Gaussian()),
    "own on vectors": (Vectors("cells", "vector", ARRAYS), lambda A, B: A @ B.T),
    "own on levels": (Categories("cells", ("ab", "abc"), np.r_[0, 1, -1, 0, 1, 1, 0]), "spectrum"),
}
every_kind = pytest.mark.parametrize(("column", "kernel"), CASES.values(), ids=CASES)


def grams(views, A, B=None):
    B = [None] * len(A) if B is None else B
    return np.array([kernel(a, b) for kernel, a, b in zip(views.kernels, A, B, strict=True)])


def fitted_grams(column):
    return grams(*fit_views(column, np.ones(len(column))))


@every_kind
def test_each_view_is_a_kernel_of_about_unit_size(column, kernel):
    views, encoded = fit_views(column, np.ones(7), kernel)
    for K, view, rows in zip(grams(views, encoded), views.kernels, encoded, strict=True):
        assert np.linalg.eigvalsh(K).min() > -1e-12
        assert 0.9 < K.diagonal().mean() < 1.1
        assert_allclose(view.diag(rows), K.diagonal())
        assert_allclose(view(rows, rows), K, atol=1e-12)


@every_kind
def test_a_weight_repeats_or_removes_its_row(column, kernel):
    weights = np.array([2, 1, 1, 3, 1, 0, 0])
    weighted, encoded = fit_views(column, weights.astype(float), kernel)
    repeated, _ = fit_views(column[np.repeat(np.arange(7), weights)], np.ones(8), kernel)
    assert_allclose(grams(weighted, encoded), grams(repeated, repeated.encode(column)), atol=1e-12)


@every_kind
def test_a_row_is_encoded_alike_in_any_batch(column, kernel):
    views, training = fit_views(column[:4], np.ones(4), kernel)
    together = grams(views, views.encode(column), training)
    for row in range(7):
        alone = grams(views, views.encode(column[row : row + 1]), training)
        assert_allclose(alone[:, 0], together[:, row], atol=1e-12)


@pytest.mark.parametrize("kind", ["text", "molecule", "set", "vector", "curve"])
def test_saved_views_hold_no_other_librarys_object(kind):
    column = CASES[kind][0]
    views, encoded = fit_views(column, np.ones(7))
    saved = pickle.dumps(views)
    assert b"sklearn.feature" not in saved and b"rdkit" not in saved and b"scipy" not in saved
    loaded = pickle.loads(saved)
    assert_allclose(grams(loaded, loaded.encode(column)), grams(views, encoded))


def test_unseen_words_count_in_the_cosine():
    training = ["green tea , green tea", "black tea", "coffee"]
    holders = Counter(part for text in training for part in set(words_and_pairs(text)))

    def vector(text):
        counts = Counter(words_and_pairs(text))
        rarity = {part: np.sqrt(1 + np.log(4 / (1 + holders[part]))) for part in counts}
        values = {part: (1 + np.log(n)) * rarity[part] for part, n in counts.items()}
        return Counter({part: v / np.linalg.norm([*values.values()]) for part, v in values.items()})

    new = vector("Green TEA from Japan")
    expected = [sum(v * vector(text)[part] for part, v in new.items()) for text in training]
    views, encoded = fit_views(items("text", training), np.ones(3))
    found = grams(views, views.encode(items("text", ["Green TEA from Japan"])), encoded)
    assert_allclose(found[0, 0], expected)


@pytest.mark.parametrize(
    "texts",
    [
        ["这家店很好吃", "真的很好吃啊", "物流太慢"],
        ["อาหารอร่อยมาก", "ร้านนี้อร่อยมาก", "ส่งช้า"],
        ["बहुत अच्छा खाना", "अच्छा खाना", "देर से"],
        ["STRASSE Café", "straße cafe\u0301", "broken \ud800"],
    ],
)
def test_texts_of_any_script_are_compared(texts):
    K = fitted_grams(items("text", texts)).mean(axis=0)
    assert K[0, 1] > 0.15 > K[0, 2]


def test_min_max_is_rdkits_similarity_of_counts():
    smiles = ["CCCCCCO", "CCCO", "c1ccccc1CCN", "C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O", "F/C=C/F"]
    smiles += ["F/C=C\\F"]
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, includeChirality=True)
    counts = [generator.GetSparseCountFingerprint(Chem.MolFromSmiles(text)) for text in smiles]
    expected = [DataStructs.BulkTanimotoSimilarity(one, counts) for one in counts]
    views, encoded = fit_views(items("molecule", smiles), np.r_[0.0, 1, 1, 1, 0, 1, 0])
    assert_allclose(grams(views, encoded)[views.names.index("Morgan 2")], expected)


def test_every_form_of_a_molecule_is_one_molecule():
    molecule = Chem.MolFromSmiles("C[C@H](N)/C=C/c1ccccc1")
    forms = [*Chem.MolToRandomSmilesVect(molecule, 3, 1), molecule, Chem.AddHs(molecule), "CCO"]
    assert_allclose(fitted_grams(items("molecule", forms))[:, :5, :5], 1, atol=1e-6)


def test_each_distinct_molecule_is_parsed_once(monkeypatch):
    parsed = []
    read = molecules.read_molecule
    monkeypatch.setattr(
        molecules, "read_molecule", lambda text, stereo: parsed.append(text) or read(text, stereo)
    )
    fitted_grams(items("molecule", ["CCO", "CCN"] * 5))
    assert parsed == ["CCO", "CCN"]


def test_an_unreadable_molecule_is_named_with_its_row():
    with pytest.raises(ValueError, match="'C1CC' in row 3 of column 'cells'"):
        fitted_grams(items("molecule", ["CCO", None, "CCO", "C1CC"]))


@pytest.mark.parametrize("kind", ["vector", "curve"])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_arrays_mean_the_same_in_any_unit(kind, unit):
    plain, scaled = (fitted_grams(Vectors("cells", kind, ARRAYS * c)) for c in (1, unit))
    assert_allclose(scaled, plain, atol=1e-9)


def test_rounding_error_is_not_magnified_into_a_view():
    lines = np.outer([1.0, 2, 7], np.linspace(0, 1, 50)) + np.c_[[0.1, 3, -2]]
    views, encoded = fit_views(Vectors("cells", "curve", lines), np.ones(3))
    varying = [name for name, rows in zip(views.names, encoded, strict=True) if rows.any()]
    assert varying == ["curve", "curve, first derivative"]


def test_sparse_products_by_blocks(monkeypatch):
    monkeypatch.setattr(sparse_kernels, "DENSE_BLOCK", 1)
    rng = np.random.default_rng(0)
    A = rng.normal(size=(90, 900)) * (rng.random((90, 900)) < 20 / np.arange(1, 901))
    rows = sparse.csr_array(A)
    assert_allclose(sparse_kernels.sparse_products(rows), A @ A.T, atol=1e-12)
    assert_allclose(sparse_kernels.sparse_products(rows[:1], rows), A[:1] @ A.T, atol=1e-12)
