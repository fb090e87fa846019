"""Downloads, against a local server, and each loader, against its data's published statistics."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
import rdata
from numpy.testing import assert_array_equal

from kernelthesis import datasets

CONTENT = b"1,2,3\n"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serve the one file of a data set called "toy", and give the file as it lies on the server."""
    served = tmp_path / "toy.csv"
    served.write_bytes(CONTENT)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}/toy.csv"
        monkeypatch.setitem(datasets.SOURCES, "toy", {url: hashlib.sha256(CONTENT).hexdigest()})
        monkeypatch.setenv("KERNELTHESIS_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        web.shutdown()


def test_a_file_is_downloaded_once(site, tmp_path):
    assert datasets.fetch("toy") == [tmp_path / "data" / "toy.csv"]
    site.unlink()
    assert datasets.fetch("toy")[0].read_bytes() == CONTENT


def test_a_complete_folder_is_only_read(site):
    folder = datasets.fetch("toy")[0].parent
    before = folder.stat().st_mtime_ns
    datasets.fetch("toy")
    assert folder.stat().st_mtime_ns == before


def test_a_damaged_file_is_replaced_or_reported(site):
    (path,) = datasets.fetch("toy")
    path.write_bytes(b"1,2")
    assert datasets.fetch("toy")[0].read_bytes() == CONTENT
    path.write_bytes(b"1,2")
    site.unlink()
    with pytest.raises(FileNotFoundError, match="has the wrong checksum"):
        datasets.fetch("toy")


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_text("9")])
def test_a_failed_download_names_the_file_its_address_and_the_folder(site, tmp_path, spoil):
    spoil(site)
    with pytest.raises(FileNotFoundError, match=r"needs toy\.csv, which is missing") as failure:
        datasets.fetch("toy")
    assert next(iter(datasets.SOURCES["toy"])) in str(failure.value)
    assert str(tmp_path / "data") in str(failure.value)
    assert not list((tmp_path / "data").iterdir())


def test_every_data_set_has_a_loader_and_file_names_of_its_own():
    assert all(f"load_{name}" in datasets.__all__ for name in datasets.SOURCES)
    paths = [datasets.local_path(url) for urls in datasets.SOURCES.values() for url in urls]
    assert len(set(paths)) == len(paths)


def test_dense_and_sparse_arff_rows_read_alike(tmp_path):
    header = "@relation toy\n" + "@attribute a {0,1}\n" * 3 + "@data\n"
    for rows in ("1,0,1\n0,0,0\n0,1,0\n", "{0 1,2 1}\n{}\n{1 1}\n"):
        (tmp_path / "toy.arff").write_text(header + rows)
        table = datasets._read_arff(tmp_path / "toy.arff")
        assert_array_equal(table, [[1, 0, 1], [0, 0, 0], [0, 1, 0]])


def test_gas_turbine_is_split_by_year(tmp_path, monkeypatch):
    paths = [tmp_path / f"{year}.csv" for year in range(2011, 2016)]
    for path in paths:
        rows = f"{path.stem},2,3,4,5,6,7,8,9,0.5,80\n" * 2
        path.write_text("AT,AP,AH,AFDP,GTEP,TIT,TAT,TEY,CDP,CO,NOX\n" + rows)
    monkeypatch.setattr(datasets, "fetch", lambda name: paths)
    data = datasets.load_gas_turbine()
    assert_array_equal(data.X_train[:, 0], np.repeat([2011, 2012, 2013], 2))
    assert_array_equal(data.X_test[:, 0], np.repeat([2014, 2015], 2))
    assert_array_equal(data.Y_test, [[0.5, 80]] * 4)
    assert (data.feature_names[-1], data.target_names) == ("CDP", ["CO", "NOX"])


@pytest.mark.parametrize(
    ("load", "cardinality", "n_label_sets"),
    [
        pytest.param(datasets.load_yeast, 4.237, 198, marks=pytest.mark.needs_data("yeast")),
        pytest.param(datasets.load_bibtex, 2.402, 2856, marks=pytest.mark.needs_data("bibtex")),
    ],
)
def test_label_sets_match_mulans_table(load, cardinality, n_label_sets):
    data = load()
    labels = np.vstack([data.Y_train, data.Y_test])
    assert round(labels.sum(axis=1).mean(), 3) == cardinality
    assert len({row.tobytes() for row in labels}) == n_label_sets


@pytest.mark.needs_data("adult")
def test_adult_matches_its_description():
    data = datasets.load_adult()
    X, y = np.vstack([data.X_train, data.X_test]), np.r_[data.y_train, data.y_test]
    unknown = [name.endswith("_?") for name in data.feature_names]
    assert round(y.mean(), 4) == 0.2393
    assert np.sum(~X[:, unknown].any(axis=1)) == 45222
    assert_array_equal(X[:, 6:].sum(axis=1), 8)


@pytest.mark.needs_data("nci")
def test_every_molecule_is_active_somewhere():
    data = datasets.load_nci()
    assert data.scores.shape == (len(data.smiles), len(data.cell_lines))
    assert (data.scores >= 60).any(axis=1).all()


@pytest.mark.needs_data("shrubs")
def test_shrubs_come_from_two_surveys():
    assert_array_equal(np.bincount(datasets.load_shrubs().replica), [46, 43])


def test_schools_are_read_from_an_r_file(tmp_path, monkeypatch):
    frame = pd.DataFrame(
        {
            "name": pd.array(["a", None], dtype="string[python]"),
            "stype": pd.Categorical.from_codes([1, 0], pd.Index(["E", "H"], dtype=object)),
            "dnum": pd.array([6, 7], dtype="Int32"),
            "pw": [44.2, 15.1],
        }
    )
    frames = {"apipop": frame.drop(columns="pw"), "apistrat": frame, "apiclus1": frame}
    rdata.write_rda(tmp_path / "api.rda", frames, compression="xz", format_version=2)
    monkeypatch.setattr(datasets, "fetch", lambda name: [tmp_path / "api.rda"])
    data = datasets.load_schools()
    assert list(data.population) == ["dnum", "stype"]
    assert [column.dtype.kind for column in data.clustered.values()] == ["i", "U", "f"]
    assert data.stratified["stype"].tolist() == ["H", "E"]


@pytest.mark.parametrize(
    ("name", "shape", "mean"),
    [("foods", (4000, 2), 0.65), ("movies", (3496, 4), 3.415), ("insteval", (73421, 6), 3.206)],
)
def test_tidied_tables(name, shape, mean):
    data = datasets.load_table(name)
    assert data.X.shape == shape
    assert round(data.y.mean(), 3) == mean


@pytest.mark.needs_data("potency")
def test_potency_is_split_four_to_one():
    for name in datasets.POTENCY:
        data = datasets.load_potency(name)
        assert 3.8 < len(data.y_train) / len(data.y_test) < 4.1
        assert not set(data.smiles_train) & set(data.smiles_test)
