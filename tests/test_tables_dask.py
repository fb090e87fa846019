"""The automatic estimators on Dask frames, against a direct solve and the fit in memory."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from kernelthesis import AutoKernelClassifier, AutoKernelRegressor
from kernelthesis.tables import all_rows, on_dask, ridge
from kernelthesis.tables.all_rows import Share, refit_function

EFFECTS = np.random.default_rng(0).normal(size=25)
NOISE = 0.3


def sales(n, seed):
    rng = np.random.default_rng(seed)
    shop = rng.integers(len(EFFECTS), size=n)
    X = pd.DataFrame({"a": rng.uniform(size=n), "b": rng.uniform(size=n)})
    X["shop"] = [f"shop{number}" for number in shop]
    mean = np.sin(6 * X["a"]) * X["b"] + EFFECTS[shop]
    return X, (mean + NOISE * rng.normal(size=n)).rename("y"), mean.to_numpy()


def lazy(data, npartitions=3):
    return dd.from_pandas(data, npartitions=npartitions)


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """Scale the sizes down, so that a few thousand rows make a long frame of several blocks."""
    monkeypatch.setattr(on_dask, "SAMPLE_ROWS", 200)
    monkeypatch.setattr(on_dask, "CHECKING_ROWS", 600)
    monkeypatch.setattr(all_rows, "ROWS_IN_A_TASK", 700)
    monkeypatch.setattr(ridge, "block_size", lambda n_rows: 70)


@pytest.mark.parametrize("landmarks", [None, 10])
def test_the_refit_is_ridge_regression_in_the_span_of_the_basis(landmarks):
    fit = AutoKernelRegressor(landmarks=landmarks).fit(*sales(150, 0)[:2])._fit
    learner, function, encoding = (
        fit.stack.learners[0],
        fit.stack.functions[0],
        fit.training.rows.encoding,
    )
    X, y, _ = sales(900, 1)
    rows, Y = encoding.encode(encoding.schema.read(X)), y.to_numpy()[:, None]
    weights = np.arange(900) % 3 / 2
    parts = np.array_split(np.arange(900), 4)
    shares = [dask.delayed(Share.of)(rows[part], Y[part], weights[part]) for part in parts]
    refit = refit_function(learner, function, shares, 900, gaps=False)

    kernel, marks = function.partition.kernel, function.landmarks

    def low_rank(A, B):
        if landmarks is None:
            return np.zeros((len(A), len(B)))
        return kernel(A, marks) @ np.linalg.solve(kernel(marks), kernel(marks, B))

    Z = function.levels.matrix(rows).toarray()
    K = low_rank(rows, rows) + Z @ Z.T
    for block, own in function.partition.route(rows):
        basis = function.rows[function.partition.blocks[block]]
        cross = kernel(rows[own], basis) - low_rank(rows[own], basis)
        missed = kernel(basis) - low_rank(basis, basis)
        K[np.ix_(own, own)] += cross @ np.linalg.pinv(missed, 1e-10, hermitian=True) @ cross.T
    t = learner.transform.forward(Y)[:, 0]
    ones = np.ones((900, 1))
    system = np.block([[weights[:, None] * K, weights[:, None]], [ones.T, np.zeros((1, 1))]])
    system[:900, :900] += learner.alphas[0] * np.eye(900)
    *coef, intercept = np.linalg.solve(system, np.append(weights * t, 0))
    assert_allclose(refit.predict(rows)[:, 0], K @ coef + intercept, atol=2e-4)


def test_a_short_frame_gives_the_model_in_memory():
    X, y, _ = sales(120, 0)
    frame, weights = lazy(X), 1.0 + np.arange(120) % 2
    local = AutoKernelRegressor().fit(X, y, weights)
    model = clone(local).fit(frame, lazy(y, 5), da.from_array(weights, chunks=50))
    assert_allclose(model.predict(frame[["shop", "b", "a"]]).compute(), local.predict(X), atol=1e-6)
    bounds = dask.compute(*model.predict_interval(frame, 0.8))
    assert_allclose(bounds, local.predict_interval(X, 0.8), atol=1e-6)
    assert_allclose(model.score(frame, y, weights), local.score(X, y, weights), atol=1e-6)


def test_a_cluster_fits_all_the_rows_and_gathers_only_the_sample(cluster, monkeypatch):
    X, y, _ = sales(6000, 0)
    frame = lazy(X.assign(y=y).sort_values("a", ignore_index=True), 4).shuffle("shop")
    gathered, gather = [], cluster.gather

    def spy(*arguments, **options):
        answer = gather(*arguments, **options)
        gathered.extend(len(item.y) for item in dask.base.flatten(answer) if hasattr(item, "y"))
        return answer

    monkeypatch.setattr(cluster, "gather", spy)
    model = AutoKernelRegressor(landmarks=20).fit(frame[["a", "b", "shop"]], frame["y"])
    assert sum(gathered) == 800 and len(model.sample_indices_) == 200

    X_new, y_new, mean = sales(2000, 1)
    predicted = model.predict(lazy(X_new))
    assert isinstance(predicted, da.Array)
    on_a_sample = AutoKernelRegressor(landmarks=20).fit(X[:200], y[:200]).predict(X_new)
    assert np.std(predicted.compute() - mean) < np.std(on_a_sample - mean) / 2
    lower, upper = dask.compute(*model.predict_interval(lazy(X_new)))
    assert 0.86 < np.mean((lower <= y_new) & (y_new <= upper)) < 0.95
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X_new), predicted.compute())


def test_skewed_and_missing_outputs_and_rows_of_no_weight():
    X, y, _ = sales(4000, 0)
    Y = pd.DataFrame({"amount": np.exp(y), "gappy": y.mask(np.arange(4000) % 3 == 0)})
    weights = (np.arange(4000) % 10 > 0).astype(float)
    spoiled = Y.add(1e3 * (weights == 0), axis=0)
    model = AutoKernelRegressor(missing="skip").fit(lazy(X), lazy(spoiled, 2), weights)
    assert_allclose(model.predict(X)[:, 0].mean(), Y["amount"].mean(), rtol=0.06)
    score = model.score(lazy(X), lazy(Y[["gappy", "amount"]]))
    assert score > 0.8
    assert_allclose(score, model.score(X, Y))


def test_classes_probabilities_and_sets():
    X, y, _ = sales(4000, 0)
    labels = pd.Series(np.where(y > 0, "high", "low"))
    model = AutoKernelClassifier(landmarks=20).fit(lazy(X), lazy(labels))
    X_new, y_new, _ = sales(2000, 1)
    frame, truth = lazy(X_new), np.where(y_new > 0, "high", "low")
    assert_array_equal(model.predict(frame).compute(), model.predict(X_new))
    assert_allclose(model.predict_proba(frame).compute(), model.predict_proba(X_new))
    assert model.score(frame, truth) == pytest.approx(model.score(X_new, truth))
    on_a_sample = AutoKernelClassifier(landmarks=20).fit(X[:200], labels[:200])
    assert model.score(frame, truth) > on_a_sample.score(X_new, truth)
    sets = model.predict_set(frame, 0.95).compute()
    assert 0.92 < sets[truth[:, None] == model.classes_].mean() < 0.98


def test_a_class_of_one_row_is_not_lost():
    X, y, _ = sales(3000, 0)
    labels = (y > 0).astype(int)
    labels[1234] = 7
    model = AutoKernelClassifier().fit(lazy(X[["a", "b"]]), lazy(labels))
    assert model.classes_.tolist() == [0, 1, 7]


def test_refusals():
    X, y, _ = sales(1000, 0)
    frame, model = lazy(X), AutoKernelRegressor()
    for call, message in [
        (lambda: model.fit(frame, y[1:]), "1000 rows and y has 999"),
        (lambda: model.fit(frame, None), "y is None"),
        (lambda: model.fit(frame[frame["a"] > 2], y), "0 rows"),
        (lambda: model.fit(frame, y, -np.ones(1000)), "negative"),
        (lambda: model.fit(frame, y, groups=frame["shop"]), "no groups"),
        (lambda: AutoKernelRegressor(robust=True).fit(frame, y), "robust"),
        (lambda: model.fit(X, lazy(y)), "Dask"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert not hasattr(model, "columns_")
