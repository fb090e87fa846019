"""AutoKernelRegressor: tables as they come, corrupted cells, and what it reports."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelthesis import AutoKernelRegressor, OVKRegressorCV

N = 120


def table(n=N, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"row{seed}-{i}" for i in range(n)],
            "area": rng.uniform(2e5, 9e5, n),
            "town": rng.choice(["Pau", "Nice", "Lille"], n),
            "lift": rng.random(n) < 0.5,
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 300, n), "D"),
            "noise": rng.normal(size=n) * 1e-6,
            "country": "France",
        }
    )
    y = np.sin(frame["area"] / 1e5) + (frame["town"] == "Nice") + 0.5 * frame["lift"]
    return frame, y.to_numpy(float) + 0.05 * rng.normal(size=n)


FRAME, Y = table()
NEW, Y_NEW = table(400, seed=1)


@pytest.fixture(scope="module")
def model():
    return AutoKernelRegressor().fit(FRAME, Y)


@parametrize_with_checks([AutoKernelRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_mixed_table_is_learned_and_certified(model):
    assert model.score(NEW, Y_NEW) > 0.98
    assert model.dual_gap_ <= 1e-6 and not model.outlier_cells_.any()


def test_importances_belong_to_the_users_columns(model):
    shares = pd.Series(model.feature_importances_, model.feature_names_in_)
    assert shares.sum() == pytest.approx(1) and shares.idxmax() == "area"
    assert shares["id"] == shares["country"] == 0 and shares["noise"] < shares["town"] / 3


def test_held_out_predictions_foretell_the_test_error(model):
    held_out, tested = np.std(model.loo_predictions_ - Y), np.std(model.predict(NEW) - Y_NEW)
    assert np.std(model.predict(FRAME) - Y) < held_out == pytest.approx(tested, rel=0.3)


@pytest.mark.parametrize(
    "wrap",
    [
        pl.from_pandas,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"town": "category", "sold": "datetime64[s]"}),
        lambda frame: frame.astype({"area": object, "sold": str}),
        lambda frame: frame.assign(town=frame["town"] + " "),
    ],
    ids=["polars", "arrow", "categories", "text", "trailing spaces"],
)
def test_other_containers_predict_the_same(model, wrap):
    assert_allclose(model.predict(wrap(NEW)), model.predict(NEW))
    assert_allclose(AutoKernelRegressor().fit(wrap(FRAME), Y).predict(NEW), model.predict(NEW))


def test_unseen_levels_and_gaps_get_a_middling_answer(model):
    towns = [model.predict(NEW.assign(town=town)).mean() for town in ("Pau", "Metz", None, "Nice")]
    assert towns[0] < towns[1] == towns[2] < towns[3]
    middle = NEW.assign(area=np.sort(FRAME["area"])[N // 2 - 1])
    assert_allclose(model.predict(NEW.assign(area=np.nan)), model.predict(middle))


def test_a_gap_that_carries_meaning_is_used():
    gappy = FRAME.assign(noise=np.where(np.arange(N) % 3, FRAME["noise"], np.nan))
    fitted = AutoKernelRegressor().fit(gappy, Y + 2 * gappy["noise"].isna())
    assert np.mean(fitted.predict(NEW.assign(noise=np.nan)) - Y_NEW) == pytest.approx(2, abs=0.1)


def test_what_cannot_be_read_is_named(model):
    with pytest.raises(ValueError, match=r"'area'.*not a number"):
        model.predict(NEW.assign(area="large"))
    with pytest.warns(UserWarning, match="constant"):
        AutoKernelRegressor().fit(FRAME[["id", "country"]], Y)


def test_outputs_in_other_units_and_with_holes():
    both = np.column_stack([1e9 * Y, 1e-9 * FRAME["area"] ** 0.5])
    both[::4, 0] = np.nan
    with pytest.raises(ValueError, match='missing="skip"'):
        AutoKernelRegressor().fit(FRAME, both)
    fitted = AutoKernelRegressor(missing="skip").fit(FRAME, both)
    assert fitted.score(NEW, np.column_stack([1e9 * Y_NEW, 1e-9 * NEW["area"] ** 0.5])) > 0.98
    assert np.isfinite(fitted.loo_predictions_).all()


def test_weights_are_repeats():
    counts = np.arange(N) % 3
    rows, numbers = np.repeat(np.arange(N), counts), FRAME[["area", "lift"]]
    weighted = AutoKernelRegressor().fit(numbers, Y, sample_weight=counts)
    repeated = AutoKernelRegressor().fit(numbers.iloc[rows], Y[rows])
    assert_allclose(weighted.predict(numbers), repeated.predict(numbers))


def test_corrupted_cells_are_reported_and_do_no_harm():
    wrong = np.arange(N) % 10 == 0
    spoilt = Y + wrong * np.linspace(3, 10, N)
    fitted = AutoKernelRegressor(robust="auto").fit(FRAME, spoilt)
    assert_array_equal(fitted.outlier_cells_, wrong)
    assert fitted.score(NEW, Y_NEW) > 0.97
    assert AutoKernelRegressor(robust=False).fit(FRAME, spoilt).score(NEW, Y_NEW) < 0.7


def suspects(X, y):
    return AutoKernelRegressor().fit(X, y).outlier_cells_


HONEST = {
    "log-normal": lambda m, rng: np.exp(m + rng.normal(size=len(m))),
    "counts": lambda m, rng: rng.negative_binomial(1, 1 / (1 + np.exp(m))),
    "rare counts": lambda m, rng: rng.poisson(0.1 * np.exp(m) * rng.gamma(0.5, 2, len(m))),
    "rainfall": lambda m, rng: (rng.random(len(m)) < 0.3) * rng.gamma(0.7, np.exp(m)),
    "uneven ratings": lambda m, rng: rng.choice([0, 1, 3, 5], len(m), p=[0.6, 0.25, 0.1, 0.05]),
    "uniform noise": lambda m, rng: m + rng.uniform(-4, 4, len(m)),
    "two modes": lambda m, rng: m + rng.choice([0, 5], len(m)) + rng.normal(size=len(m)),
    "growing noise": lambda m, rng: m + np.exp(m) * rng.normal(size=len(m)),
    "capped": lambda m, rng: np.clip(m + rng.normal(size=len(m)), 0, 1),
}


@pytest.mark.parametrize("kind", HONEST)
def test_honest_outputs_are_left_alone(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = HONEST[kind](0.8 * X[:, 0], rng).astype(float)
    assert not suspects(X, y).any()


@pytest.mark.parametrize("step", [300, 150, 60])
def test_a_digit_too_many_is_found_in_a_real_table(step):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    y[:300:step] *= 10
    rejected = suspects(X[:300], y[:300])
    assert_array_equal(np.flatnonzero(rejected), np.arange(0, 300, step))


def test_a_huge_code_does_not_hide_a_typing_error():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    y[:3], y[3] = 1e9, 10 * y[3]
    rejected = suspects(X[:300], y[:300])
    assert np.flatnonzero(rejected).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("intruder", [-999, 7.3])
def test_intruders_among_ratings_are_found(intruder):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 2)), rng.integers(1, 6, 200).astype(float)
    y[:3] = intruder
    rejected = suspects(X, y)
    assert np.flatnonzero(rejected).tolist() == [0, 1, 2]


def test_a_long_table_moves_to_landmarks(monkeypatch):
    monkeypatch.setattr("kernelthesis.tables.ridge.DENSE_ROWS", 100)
    monkeypatch.setattr("kernelthesis.tables.ridge.N_LANDMARKS", 80)
    monkeypatch.setattr("kernelthesis.tables.ridge.SMALLEST_BLOCK", 100)
    monkeypatch.setattr("kernelthesis.tables.ridge.USUAL_BLOCK", 100)
    fitted = AutoKernelRegressor().fit(NEW, Y_NEW)
    assert len(fitted.landmark_indices_) == 80 and fitted.dual_gap_ <= 1e-6
    assert fitted.score(FRAME, Y) > 0.97


def noisy_line(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, n)
    return x[:, None], np.sin(2 * x) + (0.05 + 0.2 * x) * rng.normal(size=n)


WITH_INTERVALS = pytest.mark.parametrize(
    "estimator",
    [AutoKernelRegressor(), OVKRegressorCV(), OVKRegressorCV(loss="squared", cv=5, landmarks=30)],
    ids=["automatic", "leave-one-out", "folds"],
)


@WITH_INTERVALS
def test_intervals_cover_and_widen_with_noise_and_distance(estimator):
    X, y = noisy_line(5000, 1)
    lower, upper = estimator.fit(*noisy_line(300, 0)).predict_interval(X, coverage=0.9)
    # The coverage given 300 calibration rows has a standard deviation of 0.017.
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.05)
    quiet, noisy, far = np.diff(estimator.predict_interval([[0.3], [2.7], [9.0]]), axis=0)[0]
    assert 2 * quiet < noisy < far


@WITH_INTERVALS
def test_too_few_rows_for_the_coverage_are_named(estimator):
    X, y = noisy_line(40, 0)
    with pytest.raises(ValueError, match="199 distinct training rows"):
        estimator.fit(X, y).predict_interval(X, coverage=0.99)
    with pytest.raises(ValueError, match="coverage"):
        estimator.predict_interval(X, coverage=90)
