"""What every input gets, from every estimator."""

import copy
import inspect
import pickle
import subprocess
import sys
import warnings
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

import kernelthesis as kt
from kernelthesis.kernels import Gaussian, Precomputed, Spectrum

N = 36
rng = np.random.default_rng(0)
X = rng.integers(0, 200, (N, 3)).astype(float)  # whole numbers, so that every dtype holds them
signal = (X[:, 0] - X[:, 1]) / 50 + 0.2 * rng.normal(size=N)
TARGETS = {
    "number": signal,
    "vector": np.column_stack([signal, np.sin(signal)]),
    "curve": np.sin(signal[:, None] + np.linspace(0, 2 * np.pi, 9)),
    "label": (signal > np.median(signal)).astype(float),
}


def favours_large_outputs(X, y):
    return 1.0 + (np.asarray(y) > 0)


SEED = {"random_state": 0}
CASES = {
    "OVKRegressor": (kt.OVKRegressor(loss="huber", tol=1e-12), "vector"),
    "OVKRegressor-landmarks": (
        kt.OVKRegressor(loss="huber", landmarks=12, tol=1e-12, **SEED),
        "number",
    ),
    "OVKRegressorCV": (kt.OVKRegressorCV(loss="squared"), "vector"),
    "AutoKernelRegressor": (kt.AutoKernelRegressor(), "number"),
    "AutoKernelClassifier": (kt.AutoKernelClassifier(), "label"),
    "KernelOutlierDetector": (kt.KernelOutlierDetector(), "label"),
    "KernelQuantileRegressor": (
        kt.KernelQuantileRegressor(quantiles=0.7, alpha=0.1, tol=1e-13),
        "number",
    ),
    "IOKR": (kt.IOKR(loss="huber", tol=1e-12), "vector"),
    "IOKRCV": (kt.IOKRCV(output_kernel="linear", alphas=[0.01, 1], tol=1e-12), "vector"),
    "OutputKernelRegressor": (kt.OutputKernelRegressor(kt.OVKRegressor()), "vector"),
    "KernelFeatures": (kt.KernelFeatures(landmarks=8, **SEED), "label"),
    "FunctionalRegressor": (kt.FunctionalRegressor(loss="huber", tol=1e-12), "curve"),
    "FunctionalRegressorCV": (
        kt.FunctionalRegressorCV(
            kernel="rbf", loss="squared", alphas=[0.01, 1], basis="spline", n_basis=5
        ),
        "curve",
    ),
    "KernelAutoencoder": (kt.KernelAutoencoder(), "number"),
    "DeepIOKR": (kt.DeepIOKR(hidden_sizes=(2,)), "vector"),
    "MoMRegressor": (kt.MoMRegressor(n_blocks=3, **SEED), "number"),
    "MoMRegressor-kernel": (kt.MoMRegressor(kernel="rbf", **SEED), "vector"),
    "MoMClassifier-landmarks": (kt.MoMClassifier(kernel="rbf", landmarks=8, **SEED), "label"),
    "MoMClassifier": (kt.MoMClassifier(n_blocks=3, **SEED), "label"),
    "MoMMetricLearner": (kt.MoMMetricLearner(n_blocks=3, **SEED), "label"),
    "MoMRanker": (kt.MoMRanker(n_blocks=3, **SEED), "number"),
    "TournamentSearch": (
        kt.TournamentSearch([kt.OVKRegressor(alpha=0.1), kt.OVKRegressor(alpha=10)], cv=2, **SEED),
        "number",
    ),
    "DebiasedEstimator": (
        kt.DebiasedEstimator(kt.OVKRegressor(), [favours_large_outputs]),
        "number",
    ),
}
TAKE_GAPS = ("AutoKernelRegressor", "AutoKernelClassifier", "KernelOutlierDetector")
IGNORE_Y = ("KernelAutoencoder", "KernelFeatures", "KernelOutlierDetector")
DUAL = ["OVKRegressor", "OVKRegressorCV", "IOKR", "IOKRCV"]
DUAL += ["FunctionalRegressor", "FunctionalRegressorCV"]
NETWORKS = {"KernelAutoencoder": "feature_kernel", "DeepIOKR": "encoder_kernel"}
KERNEL_ARGUMENT = dict.fromkeys(DUAL, "kernel") | NETWORKS

every_estimator = pytest.mark.parametrize("name", CASES)
every_kernel_estimator = pytest.mark.parametrize("name", KERNEL_ARGUMENT)


def case(name, **options):
    model, target = CASES[name]
    return clone(model).set_params(**options), TARGETS[target].copy()


def with_kernel(name, kernel):
    return case(name, **{KERNEL_ARGUMENT[name]: kernel})


def answer(model, X):
    """Return the model's most detailed numeric output."""
    if isinstance(model, kt.KernelOutlierDetector):
        return model.score_samples(X)
    if is_classifier(model):
        return model.predict_proba(X)
    return np.asarray(model.transform(X) if hasattr(model, "transform") else model.predict(X))


@pytest.fixture(scope="module")
def expected():
    return {name: answer(case(name)[0].fit(X, case(name)[1]), X) for name in CASES}


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def test_no_estimator_is_left_out():
    public = [getattr(kt, name) for name in kt.__all__]
    estimators = {
        kind for kind in public if isinstance(kind, type) and issubclass(kind, BaseEstimator)
    }
    assert estimators == {type(model) for model, _ in CASES.values()}


@every_estimator
@pytest.mark.parametrize(
    ("wrap_X", "wrap_y"),
    [
        (np.ndarray.tolist, np.ndarray.tolist),
        (np.uint8, np.asfortranarray),
        (np.float32, read_only),
        (read_only, lambda y: pd.DataFrame(y).squeeze().set_axis(range(N, 0, -1))),
        (lambda X: pd.DataFrame(X).convert_dtypes(), np.asarray),
        (lambda X: X.astype(object), np.asarray),
        (sparse.csr_matrix, np.asarray),
        (sparse.coo_array, np.asarray),
    ],
    ids=["lists", "uint8", "float32", "pandas y", "nullable frame", "object", "csr", "coo"],
)
def test_containers_give_the_same_answer(name, wrap_X, wrap_y, expected):
    model, y = case(name)
    assert_allclose(answer(model.fit(wrap_X(X), wrap_y(y)), wrap_X(X)), expected[name], atol=1e-6)


@every_estimator
def test_feature_names_are_kept_and_checked(name):
    (model, y), frame = case(name), pd.DataFrame(X, columns=["a", "b", "c"])
    with warnings.catch_warnings(action="error"):
        answer(model.fit(frame, y), frame)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert_array_equal(answer(model, frame[["c", "b", "a"]].assign(d="x")), answer(model, frame))
    with pytest.raises(ValueError, match="'b'"):
        answer(model, frame[["c", "a"]])


@pytest.mark.parametrize(
    "name",
    sorted(
        set(CASES)
        - {"FunctionalRegressor", "KernelAutoencoder", "KernelFeatures", "MoMMetricLearner"}
    ),
)
def test_one_dimensional_y_gives_one_dimensional_predictions(name):
    model, y = case(name)
    assert model.fit(X, y.reshape(N, -1)[:, 0]).predict(X[:5]).shape == (5,)


@every_estimator
def test_nothing_is_changed_and_nothing_is_shared(name, expected):
    (model, y), given = case(name), X.copy()
    settings, random_state = repr(model), pickle.dumps(np.random.get_state())
    model.fit(given, y)
    assert_array_equal(given, X)
    assert_array_equal(y, case(name)[1])
    given[:], y[:] = 0, 0  # the user's arrays are theirs to reuse
    assert_array_equal(answer(model, X), expected[name])
    assert (repr(model), pickle.dumps(np.random.get_state())) == (settings, random_state)


@every_estimator
def test_pickling_and_refitting(name, expected):
    model, y = case(name)
    with pytest.raises(NotFittedError):
        answer(model, X)
    model.fit(X[:24, :2], y[:24]).fit(X, y)
    for again in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_array_equal(answer(again, X), expected[name])


@every_estimator
def test_a_failed_refit_leaves_the_model_as_it_was(name, expected):
    model, y = case(name)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model.fit(frame, y)
    with pytest.raises(ValueError):
        model.fit(pd.DataFrame({"p": X[:, 0], "q": np.where(signal > 0, np.inf, 0)}), -y)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert_allclose(answer(model, frame), expected[name], atol=1e-6)


def calls_in(work, stop_at=None):
    """Count the package's function calls in `work`, and press Ctrl-C at one of them."""
    count = 0

    def watch(frame, event, argument):
        nonlocal count
        inside = frame.f_globals.get("__name__", "").startswith("kernelthesis")
        if inside and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            count += 1
            if count == stop_at:
                raise KeyboardInterrupt

    sys.settrace(watch)
    try:
        work()
    finally:
        sys.settrace(None)
    return count


@every_estimator
def test_an_interrupted_refit_leaves_the_model_as_it_was(name, expected):
    model, y = case(name)
    other = X[::-1, :2], y
    total = calls_in(partial(model.fit, *other))
    model.fit(X, y)
    for stop_at in total // 20 + 1, total // 2, total - 1:
        with pytest.raises(KeyboardInterrupt):
            calls_in(partial(model.fit, *other), stop_at)
        assert_array_equal(answer(model, X), expected[name])


@every_estimator
def test_no_estimator_inherits_through_two_classes_of_ours(name):
    parents = type(CASES[name][0]).__mro__[1:]
    assert sum(parent.__module__.startswith("kernelthesis") for parent in parents) <= 1


@every_estimator
def test_a_mask_hides_its_cells(name):
    (model, y), hidden = case(name), np.arange(X.size).reshape(X.shape) == 7
    masked = np.ma.array(np.where(hidden, -999, X), mask=hidden)
    if name in TAKE_GAPS:
        gappy = np.where(hidden, np.nan, X)
        assert_array_equal(answer(model.fit(masked, y), X), answer(clone(model).fit(gappy, y), X))
    else:
        with pytest.raises(ValueError, match=r"NaN|mask|missing"):
            model.fit(masked, y)
    if name not in IGNORE_Y:
        with pytest.raises(ValueError, match=r"NaN|mask|missing"):
            model.fit(X, np.ma.masked_equal(y, y.max()))


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][1] != "label"])
@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_a_missing_output_in_a_frame_is_called_missing(name, backend):
    model, y = case(name)
    outputs = pd.DataFrame(y).convert_dtypes(dtype_backend=backend)
    outputs.iloc[3, 0] = pd.NA
    if name == "KernelAutoencoder":  # it ignores y
        assert np.isfinite(answer(model.fit(X, outputs), X)).all()
    else:
        with pytest.raises(ValueError, match=r"NaN|missing"):
            model.fit(X, outputs.squeeze())


DAYS = pd.Timestamp("2023-01-01") + pd.to_timedelta(X[:, 0], "D")
CLEAN = pd.DataFrame(
    {
        "day": DAYS,
        "amount": 10 * X[:, 1] + 0.25,
        "town": np.array(["Pau", "Nice"])[np.arange(N) % 2],
    }
)
SPELT = pd.DataFrame(
    {
        "day": DAYS.strftime("%d/%m/%Y"),
        "amount": CLEAN["amount"].map("${:,.2f}".format),
        "town": CLEAN["town"].mask(np.arange(N) == 0, "pau "),
    }
)


@every_estimator
def test_a_table_means_the_same_however_it_is_spelt_and_held(name):
    model, y = case(name)
    wanted = answer(model.fit(CLEAN, y), CLEAN)
    as_given = CASES[name][1] == "label" or name == "DebiasedEstimator"  # a user's function reads y
    spelt_y = y if as_given else pd.DataFrame(y).map(repr).squeeze()
    model.fit(SPELT, spelt_y)
    columns = SPELT.to_dict("list")
    for table in pl.LazyFrame(columns), columns, SPELT.to_dict("records"):
        assert_allclose(answer(model, table), wanted, atol=1e-9)
    assert_allclose(answer(model, SPELT[:1]), wanted[:1], atol=1e-6)
    with pytest.raises(ValueError, match=r"'day'.*20230101"):
        answer(model, CLEAN.assign(day=20230101))


@every_estimator
def test_rows_shuffled_apart_are_refused(name):
    model, y = case(name)
    shuffled = pd.DataFrame(y).squeeze().sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="another order"):
        model.fit(pd.DataFrame(X), shuffled)


@pytest.mark.parametrize("name", [name for name in CASES if hasattr(CASES[name][0], "score")])
def test_a_score_refuses_shuffled_rows_and_masked_weights(name):
    model, y = case(name)
    model.fit(X, y)
    with pytest.raises(ValueError, match="another order"):
        model.score(pd.DataFrame(X), pd.DataFrame(y).squeeze()[::-1])
    if "sample_weight" in inspect.signature(model.score).parameters:
        with pytest.raises(ValueError, match="mask"):
            model.score(X, y, sample_weight=np.ma.masked_equal(np.arange(N), 3))


@every_estimator
def test_a_date_means_the_same_in_every_unit(name):
    (model, y), days = case(name), pd.Timestamp("2020-01-01") + pd.to_timedelta(X[:, 0], "D")
    micro, milli = (pd.DataFrame({"day": days.as_unit(unit)}) for unit in ("us", "ms"))
    assert_array_equal(answer(model.fit(micro, y), milli), answer(model, micro))


@pytest.mark.parametrize("name", [*DUAL, "AutoKernelRegressor", "OutputKernelRegressor"])
@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_score_matches_the_outputs_by_name(name, library):
    model, y = case(name)
    columns = {f"y{j}": v for j, v in enumerate((y if y.ndim > 1 else TARGETS["vector"]).T)}
    given, turned = library.DataFrame(columns), library.DataFrame(dict(reversed(columns.items())))
    if hasattr(model.fit(X, given), "candidate_scores"):  # structured outputs are never reordered
        with pytest.raises(ValueError, match="in order"):
            model.score(X, turned)
    else:
        assert model.score(X, turned) == pytest.approx(model.score(X, given))


@every_estimator
@pytest.mark.parametrize(
    ("scale", "offset"), [(2.0**-30, 0), (2.0**30, 0), (1, 2.0**30)], ids=["tiny", "huge", "far"]
)
def test_units_and_origin_of_the_inputs_do_not_matter(name, scale, offset, expected):
    model, y = case(name)
    moved = scale * X + offset
    found, wanted = answer(model.fit(moved, y), moved), expected[name]
    if name in ("MoMRanker", "MoMMetricLearner"):  # only differences between rows have a meaning
        found, wanted = found - found[0], wanted - wanted[0]
    if name == "KernelAutoencoder":  # its codes have the data's units, as those of PCA do
        found = found / scale
    assert_allclose(found, wanted, atol=1e-4)


@every_estimator
def test_a_constant_column_changes_nothing(name, expected):
    (model, y), padded = case(name), np.column_stack([X, np.full(N, 7.0)])
    found, wanted = answer(model.fit(padded, y), padded), expected[name]
    if name == "MoMMetricLearner":  # it gains a component, of zeros
        found, wanted = pdist(found[:, :3]), pdist(wanted)
    assert_allclose(found, wanted, atol=1e-4)


@every_estimator
@pytest.mark.parametrize("kind", ["duplicate rows", "equal inputs", "rank one"])
def test_degenerate_inputs_give_finite_answers(name, kind):
    model, y = case(name)
    rows = np.arange(N) % 6 if kind == "duplicate rows" else np.arange(N)
    inputs = {"duplicate rows": X[rows], "equal inputs": 0 * X + 3, "rank one": X[:, [0, 0, 0]]}[
        kind
    ]
    assert np.isfinite(answer(model.fit(inputs, y[rows]), X)).all()


REGRESSORS = [name for name, (_, target) in CASES.items() if target != "label"]
REGRESSORS = [name for name in REGRESSORS if name not in ("KernelAutoencoder", "MoMRanker")]


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_constant_target_is_predicted(name):
    model, y = case(name)
    assert_allclose(model.fit(X, 0 * y + 2.5).predict(X + 1), 2.5)


@every_estimator
@pytest.mark.parametrize("n", [1, 2, 4])
def test_tiny_samples_fit_or_say_why_not(name, n):
    model, y = case(name, **({"n_blocks": None} if name.startswith("MoM") else {}))
    rows = np.argsort(signal)[[0, -1, 1, -2][:n]]
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            model.fit(X[rows], y[rows])
    except ValueError as error:
        assert n < 4 and not isinstance(error, np.linalg.LinAlgError)
        assert any(word in str(error) for word in ("sample", "class", "row"))
    else:
        assert np.isfinite(answer(model, X)).all()


@pytest.mark.parametrize("name", [*DUAL, "MoMRegressor"])
def test_weight_zero_removes_a_row_and_weight_two_repeats_it(name):
    (model, y), weights = case(name), np.arange(N) % 3
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(N), weights))
    weighted = answer(clone(model).fit(X, y, sample_weight=weights), X)
    assert_allclose(weighted, answer(model.fit(X[rows], y[rows]), X), atol=1e-5)


@pytest.mark.parametrize("name", ["MoMClassifier", "MoMMetricLearner", "MoMRanker"])
def test_median_of_means_takes_no_weights(name):
    assert not has_fit_parameter(CASES[name][0], "sample_weight")


@every_estimator
@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "(?i)inf")])
def test_missing_and_infinite_values_are_named(name, bad, word):
    (model, y), spoilt = case(name), X.copy()
    spoilt[5, 1] = bad
    if name not in TAKE_GAPS or bad == np.inf:
        with pytest.raises(ValueError, match=word):
            model.fit(spoilt, y)
        with pytest.raises(ValueError, match=word):
            answer(model.fit(X, y), spoilt)
    if name not in IGNORE_Y:
        y[5] = bad
        with pytest.raises(ValueError, match=word):
            model.fit(X, y)


@every_estimator
def test_mismatched_shapes_are_named(name):
    model, y = case(name)
    with pytest.raises(ValueError, match="2 features"):
        answer(model.fit(X, y), X[:, :2])
    if name not in IGNORE_Y:
        with pytest.raises(ValueError, match=str(N - 1)):
            model.fit(X, y[1:])


IMPOSSIBLE = {
    "alpha": [-1, np.nan, "1"],
    "alphas": [[-1.0], []],
    "encoder_alpha": [0],
    "decoder_alpha": [np.inf],
    "tol": [-1],
    "max_iter": [0, 1.5],
    "kernel": ["gauss", 3],
    "output_kernel": ["gauss"],
    "encoder_kernel": ["gauss"],
    "loss": ["hubber"],
    "landmarks": [0, 0.5],
    "fit_intercept": ["yes"],
    "n_blocks": [0, N + 1],
    "n_components": [0],
    "n_basis": [0],
    "strength": [-1],
}


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        (name, argument, value)
        for name, (model, _) in CASES.items()
        for argument in model.get_params(deep=False)
        for value in IMPOSSIBLE.get(argument, [])
    ],
    ids=str,
)
def test_impossible_parameters_are_named(name, argument, value):
    model, y = case(name, **{argument: value})
    with pytest.raises(ValueError, match=argument):
        model.fit(X, y)


@every_kernel_estimator
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda K: 1 - K, "positive semidefinite"),
        (np.tril, "symmetric"),
        (lambda K: K[:, 1:], "square"),
        (lambda K: K * np.nan, "NaN"),
    ],
    ids=["distances", "asymmetric", "oblong", "missing"],
)
def test_a_bad_gram_matrix_is_named(name, spoil, message):
    model, y = with_kernel(name, Precomputed(spoil(Gaussian(1e-4)(X))))
    with pytest.raises(ValueError, match=message):
        model.fit(np.arange(N), y)


@every_kernel_estimator
def test_objects_reach_the_kernel_untouched(name):
    K = read_only(Gaussian(1e-4)(X))
    items = [{"row": row} for row in range(N)]

    def kernel(A, B):
        return K[np.ix_([item["row"] for item in A], [item["row"] for item in B])]

    (model, y), (by_index, _) = with_kernel(name, kernel), with_kernel(name, Precomputed(K))
    wanted = answer(by_index.fit(np.arange(N), y), np.arange(N))
    assert_allclose(answer(model.fit(items, y), items), wanted, atol=1e-6)


@every_kernel_estimator
def test_strings_and_a_singular_gram_matrix_of_single_precision(name):
    words = ["".join(word) for word in np.random.default_rng(0).choice(list("ab"), (N, 9))]
    model, y = with_kernel(name, lambda A, B: (Spectrum(2)(A, B) / 7).astype(np.float32))
    assert np.isfinite(answer(model.set_params(tol=1e-3).fit(pd.Series(words), y), words[:1])).all()


@pytest.mark.parametrize(
    "name", [name for name, (model, _) in CASES.items() if hasattr(model, "max_iter")]
)
def test_running_out_of_iterations_warns_and_leaves_a_model(name):
    model, y = case(name, max_iter=1, **({"loss": "epsilon_svr"} if name in DUAL else {}))
    with pytest.warns(ConvergenceWarning, match=r"\d"):
        model.fit(X, y)
    assert np.isfinite(answer(model, X)).all()


@every_estimator
def test_little_working_memory_changes_nothing(name, expected):
    model, y = case(name)
    model.fit(X, y)
    with sklearn.config_context(working_memory=0.002):
        assert_allclose(answer(model, X), expected[name], atol=1e-9)


@pytest.mark.parametrize(
    "name", [name for name in CASES if "landmarks" not in name and not name.startswith("Auto")]
)
def test_dask_arrays_are_refused_and_not_gathered(name):
    def unreachable(block):
        raise AssertionError("the data was computed")

    model, y = case(name)
    with pytest.raises(ValueError, match="Dask"):
        model.fit(da.from_array(X).map_blocks(unreachable, meta=X[:0]), y)


@every_estimator
@pytest.mark.parametrize("routing", [False, True])
def test_pipelines_and_searches(name, routing):
    model, y = case(name)
    scoring = "roc_auc" if name == "KernelOutlierDetector" else None  # it has no score of its own
    last = [KNeighborsClassifier(3)] if name in ("KernelFeatures", "MoMMetricLearner") else []
    pipeline = make_pipeline(StandardScaler(), model, *last)
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(
            pipeline,
            {"standardscaler__with_mean": [True]},
            scoring=scoring,
            cv=2,
            error_score="raise",
        )
        scores = cross_val_score(pipeline, X, y, scoring=scoring, cv=2, error_score="raise")
        assert_allclose(search.fit(X, y).best_score_, scores.mean())
    assert np.isfinite(scores).all()


@pytest.mark.parametrize("name", [*DUAL, "DeepIOKR"])
def test_precomputed_kernels_in_a_cross_validation(name):
    (plain, y), (model, _) = with_kernel(name, Gaussian(1e-4)), with_kernel(name, "precomputed")
    scores = cross_val_score(model, Gaussian(1e-4)(X), y, cv=2, error_score="raise")
    assert_allclose(scores, cross_val_score(plain, X, y, cv=2), atol=1e-4)


OVERSIZE = """
import resource, sys, tracemalloc
import numpy as np
import kernelthesis as kt

X = np.random.default_rng(0).normal(size=(40_000, 3))
resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, resource.RLIM_INFINITY))
tracemalloc.start()
for name in sys.argv[1:]:
    try:
        getattr(kt, name)().fit(X, X)
    except ValueError as error:
        print(error)
print(tracemalloc.get_traced_memory()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space, as only Linux does")
def test_an_oversize_dense_fit_is_refused_before_allocating():
    command = [sys.executable, "-c", OVERSIZE, *KERNEL_ARGUMENT]
    *messages, peak = subprocess.check_output(command, text=True).splitlines()
    assert len(messages) == len(KERNEL_ARGUMENT)
    assert all("GB" in message and "landmarks" in message for message in messages)
    assert int(peak) < 100e6


@pytest.mark.parametrize("name", ["TournamentSearch", "DebiasedEstimator"])
def test_a_wrapper_does_not_predict_from_under_a_mask(name):
    inner = {"estimators": [Ridge(1.0), Ridge(9.0)]} if "Search" in name else {"estimator": Ridge()}
    model, y = case(name, **inner)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, y).predict(np.ma.masked_equal(X, X[0, 0]))
