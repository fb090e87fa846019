"""A model saved by any release loads, whole, and predicts what it did then."""

import pickle

import joblib
import numpy as np
import pytest
from saved_models import FOLDER
from sklearn.base import clone

import kernelthesis as kt

SAVED = sorted(FOLDER.glob("*/*.pickle"))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_model_loads_whole(path, tmp_path):
    record = pickle.loads(path.read_bytes())
    joblib.dump(record["model"], tmp_path / "again")
    for model in (record["model"], joblib.load(tmp_path / "again", mmap_mode="r")):
        assert all(hasattr(model, name) for name in record["attributes"])
        assert type(clone(model)) is type(model)  # every argument of today has a value
        for method, then in record["outputs"].items():
            now = getattr(model, method)(record["X"])
            if then.dtype.kind == "f":
                np.testing.assert_allclose(now, then, atol=1e-9)
            else:
                np.testing.assert_array_equal(now, then)


def test_this_version_saved_every_estimator():
    current = (FOLDER / kt.__version__).glob("*.pickle")
    saved = {type(pickle.loads(path.read_bytes())["model"]).__name__ for path in current}
    assert saved == {name for name in kt.__all__ if hasattr(getattr(kt, name), "fit")}
