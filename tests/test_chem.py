"""Molecules: against RDKit's own similarity, in every container, and through the estimators."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator
from sklearn import config_context
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from kernelthesis import IOKR, DeepIOKR, KernelAutoencoder, OVKRegressor, chem
from kernelthesis.chem import Morgan, fingerprints
from kernelthesis.kernels import Gaussian, Tanimoto

SMILES = [
    *("OCC", "CCCN", "C1=CC=CC=C1", "Oc1ccccc1", "CC(=O)Oc1ccccc1C(=O)O", "C[C@H](N)C(=O)O"),
    *("[Na+].[Cl-]", "Cn1cnc2c1c(=O)n(C)c(=O)n2C", "ClC(Cl)Cl", "[2H]O[2H]", "[H]OC", "C1CCOC1"),
]
MOLECULES = [Chem.MolFromSmiles(text) for text in SMILES]
X = np.eye(len(SMILES))
SIZES = np.array([molecule.GetNumAtoms() for molecule in MOLECULES], dtype=float)
BAD = [*SMILES[:9], "C1CC", *SMILES[10:]]


@pytest.mark.parametrize("radius, n_bits", [(0, 2048), (2, 2048), (3, 64)])
def test_the_kernel_is_rdkits_similarity(radius, n_bits):
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=radius, fpSize=n_bits)
    bits = [generator.GetFingerprint(molecule) for molecule in MOLECULES]
    expected = np.array([DataStructs.BulkTanimotoSimilarity(one, bits) for one in bits])
    kernel = Morgan(radius, n_bits)
    assert_allclose(kernel(SMILES), expected)
    assert_allclose(kernel(SMILES[:3], MOLECULES), expected[:3])
    assert_allclose(kernel.diag(SMILES), 1)
    assert_allclose(Gaussian(0.3, kernel)(SMILES), np.exp(-0.6 * (1 - expected)))
    assert_allclose(
        fingerprints(SMILES, radius=radius, n_bits=n_bits).toarray(), list(map(list, bits))
    )


@pytest.mark.parametrize(
    "given",
    [
        tuple(SMILES),
        np.array(SMILES),
        np.array(SMILES)[:, None],
        pd.Series(SMILES, index=range(12, 0, -1)),
        pd.DataFrame({"smiles": SMILES}),
        pd.Series(MOLECULES),
        [f" {text}\n" for text in SMILES],
        [Chem.MolToSmiles(molecule) for molecule in MOLECULES],
        [Chem.AddHs(molecule) for molecule in MOLECULES],
        [Chem.MolFromSmiles(text, sanitize=False) for text in SMILES],
        SMILES[:5] + MOLECULES[5:],
    ],
)
def test_every_form_of_a_molecule_gives_the_same_bits(given):
    assert (fingerprints(given) != fingerprints(SMILES)).nnz == 0


def test_a_molecule_is_left_alone_and_may_be_edited():
    molecule = Chem.RWMol(Chem.AddHs(Chem.MolFromSmiles("CCO")))
    before = molecule.ToBinary()
    fingerprints([molecule]).indices[:] = 0
    assert molecule.ToBinary() == before
    assert Morgan()([molecule], ["CCO"]) == 1
    molecule.GetAtomWithIdx(2).SetAtomicNum(16)
    assert Morgan()([molecule], ["CCS"]) == 1


@pytest.mark.parametrize(
    "item, message",
    [
        ("C1CC", "'C1CC' in row 1 .*not valid SMILES"),
        ("aspirin", "'aspirin' in row 1"),
        ("C CO", "'C CO' in row 1"),
        ("CCÖ", "'CCÖ' in row 1"),
        ("", "'' in row 1 .*no atoms"),
        ("FC(F)(F)(F)F", "row 1 .*valence"),
        ("c1cccc1", "row 1 .*kekulize"),
        (Chem.MolFromSmiles("FC(F)(F)(F)F", sanitize=False), r"'FC\(F\).* in row 1 .*valence"),
        (None, "missing.* row 1"),
        (np.nan, "missing.* row 1"),
        (7, "row 1; give one SMILES"),
    ],
)
def test_an_unreadable_molecule_is_named_and_rdkit_is_quiet(item, message, capfd):
    with pytest.raises(ValueError, match=message):
        fingerprints(["[H+]", item])
    assert capfd.readouterr() == ("", "")
    Chem.MolFromSmiles("C1CC")
    assert "unclosed ring" in capfd.readouterr().err  # the user's own log is still on


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: fingerprints("CCO"), "sequence"),
        (lambda: fingerprints([]), "empty"),
        (lambda: Morgan(radius=-1)(SMILES), "radius"),
        (lambda: Morgan(n_bits=0)(SMILES), "n_bits"),
        (lambda: Morgan()(fingerprints(SMILES)), r"Tanimoto\(\)"),
        (lambda: Tanimoto()(SMILES), r"chem.Morgan\(\)"),
    ],
)
def test_other_mistakes_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("kernel", [Morgan(), 2 * Gaussian(base=Morgan())])
def test_the_row_is_the_users_despite_batches_and_sorting(kernel):
    autoencoder = KernelAutoencoder(feature_kernel=kernel).fit(SMILES)
    iokr = IOKR(output_kernel=kernel).fit(X, SMILES)
    calls = [
        ("X", lambda: KernelAutoencoder(feature_kernel=kernel).fit(BAD)),
        ("X", lambda: autoencoder.transform(BAD)),
        ("X", lambda: OVKRegressor(kernel=kernel, landmarks=4).fit(BAD, SIZES)),
        ("y", lambda: IOKR(output_kernel=kernel).fit(X, BAD)),
        ("y", lambda: DeepIOKR(output_kernel=kernel).fit(X, BAD)),
        ("candidates", lambda: iokr.predict(X, BAD)),
        ("candidates", lambda: iokr.candidate_scores(X, BAD)),
    ]
    for name, call in calls:
        with (
            config_context(working_memory=0.002),
            pytest.raises(ValueError, match=f"'C1CC' in row 9 of {name}:"),
        ):
            call()


def test_a_missing_rdkit_names_the_extra(monkeypatch):
    for module in [name for name in sys.modules if name.partition(".")[0] == "rdkit"]:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=r"\.\[chem\]"):
        Morgan()(SMILES)


@pytest.mark.parametrize("given", [SMILES, MOLECULES], ids=["strings", "molecules"])
def test_each_molecule_is_read_once(given):
    chem._bits.cache_clear()
    with config_context(working_memory=0.002):
        model = KernelAutoencoder(feature_kernel=Gaussian(base=Morgan())).fit(given)
        model.inverse_transform(model.transform(given))
    assert chem._bits.cache_info().misses == len(given)


@pytest.mark.parametrize("kernel", [Morgan(), Gaussian(base=Morgan())])
@pytest.mark.parametrize("given", [SMILES, MOLECULES], ids=["strings", "molecules"])
def test_pre_images_are_the_users_own_objects(kernel, given):
    autoencoder = KernelAutoencoder(8, feature_kernel=kernel, decoder_alpha=1e-3).fit(given)
    assert list(autoencoder.inverse_transform(autoencoder.transform(given))) == given
    assert list(IOKR(output_kernel=kernel, alpha=1e-3).fit(X, given).predict(X)) == given
    copy = pickle.loads(pickle.dumps(autoencoder))
    assert_allclose(copy.transform(SMILES), autoencoder.transform(given))


def test_smiles_and_their_fingerprints_give_one_model():
    direct = GridSearchCV(OVKRegressor(kernel=Morgan()), {"kernel__radius": [1]}, cv=2)
    bits = FunctionTransformer(fingerprints, kw_args={"radius": 1})
    piped = make_pipeline(bits, OVKRegressor(kernel=Tanimoto()))
    assert_allclose(
        direct.fit(SMILES, SIZES).predict(SMILES), piped.fit(SMILES, SIZES).predict(SMILES)
    )
    forest = make_pipeline(bits, RandomForestRegressor(2, bootstrap=False, random_state=0))
    assert_allclose(forest.fit(SMILES, SIZES).predict(MOLECULES), SIZES)


@pytest.mark.parametrize("text", ["C\nCO", "C\rCO", "C\tCO", "C\0CO"])
def test_a_broken_line_is_not_read_as_its_first_half(text):
    with pytest.raises(ValueError, match="not valid SMILES"):
        fingerprints([text])


def test_a_written_hydrogen_changes_nothing():
    assert Morgan()(["[H]/N=C(/C)CC"], ["N=C(C)CC"]) == 1


def test_counts_match_rdkit():
    smiles = ["CCCCCCO", "CCCCCCCCO", "c1ccccc1O", "C"]
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    theirs = [generator.GetCountFingerprint(Chem.MolFromSmiles(text)) for text in smiles]
    expected = [DataStructs.BulkTanimotoSimilarity(one, theirs) for one in theirs]
    np.testing.assert_allclose(Morgan(counts=True)(smiles), expected)


def test_spellings_of_a_molecule_have_one_canonical_form():
    items = np.array(["OCC", Chem.MolFromSmiles("CCO"), "[H]OCC", "C[C@H](N)O", "C[C@@H](N)O"])
    assert len(set((2 * Morgan())._canonical(items))) == 3
