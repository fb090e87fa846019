"""kernel="table" is an ordinary kernel: every estimator takes it, with or without landmarks."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score

import kernelthesis as kt
from kernelthesis.kernels import Gaussian, TableKernel

N = 90


def reviews(n, seed):
    """Return a table whose output depends on a number, a category and a word."""
    rng = np.random.default_rng(seed)
    size = rng.uniform(-1, 1, n)
    town = rng.integers(3, size=n)
    liked = rng.integers(2, size=n)
    filler = rng.choice("the a room view bed was is quite very".split(), (n, 4))
    X = pd.DataFrame(
        {
            "size": np.where(np.arange(n) % 30 == 7, np.nan, size),
            "town": np.array(["Pau", "Nice", "Metz"])[town],
            "note": [
                " ".join([*w, ("awful", "lovely")[k]]) for w, k in zip(filler, liked, strict=True)
            ],
            "id": [f"r{seed}-{row}" for row in range(n)],
        }
    )
    return X, size + town + 2 * liked + 0.05 * rng.normal(size=n)


X, y = reviews(N, 0)
X_new, y_new = reviews(40, 1)
TABLE = {"kernel": "table"}
LANDMARKS = {"kernel": "table", "landmarks": 40, "random_state": 0}


def as_curves(y):
    return y[:, None] * np.linspace(1, 2, 8)


REGRESSORS = {
    "OVKRegressor": lambda **options: kt.OVKRegressor(alpha=0.01, **options),
    "OVKRegressor-huber": lambda **options: kt.OVKRegressor(loss="huber", alpha=0.01, **options),
    "OVKRegressorCV": lambda **options: kt.OVKRegressorCV(loss="squared", **options),
    "KernelQuantileRegressor": lambda **options: kt.KernelQuantileRegressor(
        quantiles=0.5, alpha=0.05, **options
    ),
    "IOKR": lambda **options: kt.IOKR(alpha=0.01, output_kernel="linear", **options),
    "IOKRCV": lambda **options: kt.IOKRCV(output_kernel="linear", alphas=[0.01, 1], **options),
    "FunctionalRegressor": lambda **options: kt.FunctionalRegressor(alpha=0.01, **options),
    "FunctionalRegressorCV": lambda **options: kt.FunctionalRegressorCV(
        loss="squared", alphas=[0.01, 1], basis="spline", n_basis=5, **options
    ),
    "MoMRegressor": kt.MoMRegressor,
}


def with_options(make, options):
    known = make().get_params()
    return make(**{name: value for name, value in options.items() if name in known})


def assert_reads_new_rows_alike(model, method):
    wanted = getattr(model, method)(X_new)
    loaded = getattr(pickle.loads(pickle.dumps(model)), method)
    assert_array_equal(loaded(X_new), wanted)
    assert_allclose(loaded(pl.from_pandas(X_new[["note", "town", "size"]])), wanted)
    assert_allclose(loaded(X_new[:1].to_dict("records")), wanted[:1], atol=1e-5)
    assert np.isfinite(loaded({"size": [None], "town": ["Albi"], "note": ["unheard of"]})).all()
    assert model.columns_ == {"size": "number", "town": "category", "note": "text", "id": "ignored"}
    assert list(model.feature_names_in_) == list(X)


@pytest.mark.parametrize("options", [TABLE, LANDMARKS], ids=["dense", "landmarks"])
@pytest.mark.parametrize("name", REGRESSORS)
def test_regressors_learn_from_every_column(name, options):
    outputs = as_curves if name.startswith("Functional") else np.asarray
    model = with_options(REGRESSORS[name], options).fit(X, outputs(y))
    # Without the least useful column, the size, R² would be 0.83.
    assert r2_score(outputs(y_new), model.predict(X_new)) > 0.87
    assert_reads_new_rows_alike(model, "predict")


def test_ridge_agrees_with_a_direct_solve():
    kernel = TableKernel().resolve(X)
    wanted = kernel(X_new, X) @ np.linalg.solve(kernel(X) + 0.1 * np.eye(N), y)
    model = kt.OVKRegressor(kernel="table", alpha=0.1, fit_intercept=False).fit(X, y)
    assert_allclose(model.predict(X_new), wanted, atol=1e-4)


def test_sums_and_multiples_of_the_table_kernel():
    once = kt.OVKRegressor(kernel="table", alpha=0.1).fit(X, y).predict(X_new)
    for kernel in 2.0 * TableKernel(), TableKernel() + TableKernel():
        twice = kt.OVKRegressor(kernel=kernel, alpha=0.2).fit(X, y).predict(X_new)
        assert_allclose(twice, once, atol=1e-4)


def test_a_row_of_weight_zero_is_absent():
    model = kt.OVKRegressor(kernel="table", alpha=0.1)
    kept = np.arange(N) % 3 > 0
    wanted = clone(model).fit(X[kept], y[kept]).predict(X_new)
    assert_allclose(model.fit(X, y, sample_weight=kept).predict(X_new), wanted, atol=1e-4)


def test_intervals_groups_and_cross_validation():
    model = kt.OVKRegressorCV(kernel="table", loss="squared")
    lower, upper = model.fit(X, y, groups=np.arange(N) // 2).predict_interval(X_new)
    assert np.mean((lower <= y_new) & (y_new <= upper)) > 0.75
    assert cross_val_score(model, X, y, cv=2).min() > 0.8


@pytest.mark.parametrize("landmarks", [None, 40])
def test_classifier_and_features(landmarks):
    options = {"kernel": "table", "landmarks": landmarks, "random_state": 0}
    classifier = kt.MoMClassifier(**options).fit(X, y > 2)
    assert classifier.score(X_new, y_new > 2) > 0.8
    assert_reads_new_rows_alike(classifier, "predict_proba")
    features = kt.KernelFeatures(**options | {"landmarks": landmarks or N}).fit(X)
    assert_reads_new_rows_alike(features, "transform")


@pytest.mark.parametrize("landmarks", [None, 40])
def test_autoencoders(landmarks):
    options = {"landmarks": landmarks, "random_state": 0}
    model = kt.KernelAutoencoder(feature_kernel="table", n_components=4, **options).fit(X)
    assert_reads_new_rows_alike(model, "transform")
    decoded = kt.OVKRegressorCV(loss="squared").fit(model.transform(X), y)
    assert decoded.score(model.transform(X_new), y_new) > 0.5
    deep = kt.DeepIOKR(encoder_kernel="table", hidden_sizes=(2,), **options).fit(X, y)
    assert r2_score(y_new, deep.predict(X_new)) > 0.8
    assert_reads_new_rows_alike(deep, "predict")


def test_calibration_removes_a_bias_in_a_word():
    population, outcome = reviews(400, 2)
    drawn = np.random.default_rng(0).random(400) < np.where(
        population["note"].str.contains("lovely"), 0.8, 0.2
    )
    weights = kt.calibrate(population[drawn], reference=population, kernel="table").weights
    bias = outcome[drawn].mean() - outcome.mean()
    assert abs(np.average(outcome[drawn], weights=weights) - outcome.mean()) < bias / 3


def test_a_column_may_have_its_own_kernel():
    kernel = TableKernel(columns={"size": Gaussian(), "note": "ignored"})
    model = kt.OVKRegressor(kernel=kernel).fit(X, y)
    assert model.columns_["note"] == "ignored"
    assert_array_equal(model.predict(X_new.assign(note="")), model.predict(X_new))


def test_the_table_kernel_does_not_mix_with_a_kernel_on_vectors():
    with pytest.raises(ValueError, match="columns="):
        kt.OVKRegressor(kernel=TableKernel() + Gaussian()).fit(X, y)


def test_rows_of_a_table_can_be_the_outputs():
    rows = X[["town", "note"]][:30]
    places = np.arange(30.0)[:, None]
    model = kt.IOKR(kernel=Gaussian(5.0), output_kernel="table", alpha=1e-6).fit(places, rows)
    pd.testing.assert_frame_equal(model.predict(places), rows)
    autoencoder = kt.KernelAutoencoder(feature_kernel="table", n_components=4).fit(rows)
    rebuilt = autoencoder.inverse_transform(autoencoder.transform(rows))
    assert (rebuilt["town"] == rows["town"]).mean() > 0.9
