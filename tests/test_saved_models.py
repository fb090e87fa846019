"""The two promises: what any release offered is still there, and what it saved still loads."""

import json
import pickle
from functools import reduce
from importlib import import_module

import joblib
import numpy as np
import pytest
import sklearn
from packaging.version import Version
from saved_models import FOLDER, parameters
from sklearn.base import clone

import kernelthesis as kt

SAVED = sorted(FOLDER.glob("*/*.pickle"))
RELEASES = sorted(FOLDER.iterdir())


def replays(record):
    """Yield each call that the record holds, with its answer at the time."""
    for method, then in record.get("outputs", {}).items():
        yield (method, (record["X"],), {}), then
    yield from zip(record.get("calls", []), record.get("answers", []), strict=True)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_model_loads_whole(path, tmp_path):
    if path.stem == "debiased_scorer" and Version(sklearn.__version__) < Version("1.9"):
        pytest.skip("holds a scorer of scikit-learn 1.9, which an older scikit-learn cannot run")
    record = pickle.loads(path.read_bytes())
    joblib.dump(record["model"], tmp_path / "again")
    for model in (record["model"], joblib.load(tmp_path / "again", mmap_mode="r")):
        assert all(hasattr(model, name) for name in record["attributes"])
        if hasattr(model, "fit"):  # every argument of today has a value
            assert type(clone(model)) is type(model)
        for (method, args, options), then in replays(record):
            now = np.asarray(getattr(model, method)(*args, **options))
            if then.dtype.kind == "f":
                np.testing.assert_allclose(now, then, atol=1e-9)
            else:
                np.testing.assert_array_equal(now, then)


@pytest.mark.skipif(Version(kt.__version__).is_prerelease, reason="models are saved at a release")
def test_this_version_saved_every_estimator():
    current = (FOLDER / kt.__version__).glob("*.pickle")
    saved = {type(pickle.loads(path.read_bytes())["model"]).__name__ for path in current}
    assert saved >= {name for name in kt.__all__ if hasattr(getattr(kt, name), "fit")}


def breaks(then, now):
    """Yield what would stop a call that was written for the parameters `then`."""
    today = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    for place, (name, kind, default) in enumerate(then):
        if name not in today:
            yield f"{name} is gone"
        elif kind == "POSITIONAL_OR_KEYWORD" and today[name][:2] != (place, kind):
            yield f"{name} has moved"
        elif default is not None and today[name][2] != default:
            yield f"{name} no longer defaults to {default}"
    for name in today.keys() - {name for name, _, _ in then}:
        if today[name][2] is None and not today[name][1].startswith("VAR"):
            yield f"{name} is new and required"


# Defaults that gave wrong results, and so were corrected.
CORRECTED = {
    "FunctionalRegressor: basis no longer defaults to 'fourier'",  # it tied a curve's two ends
    "AutoKernelRegressor: robust no longer defaults to 'auto'",  # it dropped real rare events
}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_released_signature_still_holds(release):
    found = set()
    for name, then in json.loads((release / "signatures.json").read_bytes()).items():
        module, path = name.split(":")
        item = reduce(getattr, path.split("."), import_module(module))
        if then is not None:
            now = parameters(item)
            found |= {f"{path}: {reason}" for reason in breaks(then, now)}
    assert found <= CORRECTED
