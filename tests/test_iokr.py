import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelthesis import IOKR, OVKRegressor
from kernelthesis._core.rows import dense
from kernelthesis.kernels import Gaussian, Linear, Precomputed, Spectrum, Tanimoto
from kernelthesis.operators import OutputCovariance, Separable, SumOfSeparable
from kernelthesis.reference import gram_root, margin_primal_reference, primal_reference
from kernelthesis.solvers.margin import solve_margin
from kernelthesis.solvers.ridge import solve_ridge

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(30, 3)), RNG.normal(size=(8, 3))
Y = (X @ RNG.normal(size=(3, 5)) + RNG.normal(size=(30, 5)) > 0).astype(np.int8)
SETS = [set(np.flatnonzero(row).tolist()) for row in Y]
WORDS = ["".join("ab"[bit] for bit in row) for row in Y]
WEIGHTS = RNG.uniform(0.5, 2, 30)
RADIAL = ["squared", "huber", "epsilon_ridge", "epsilon_svr", "power", "exponential"]
A = np.eye(5) + 0.5


@parametrize_with_checks([IOKR(), IOKR(loss="max_margin")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("loss", RADIAL)
@pytest.mark.parametrize("intercept", [False, True])
def test_radial_losses_agree_with_cvxpy(loss, intercept):
    model = IOKR(output_kernel=Spectrum(2), loss=loss, fit_intercept=intercept, tol=1e-10)
    model.fit(X, WORDS, WEIGHTS)
    V = gram_root(Spectrum(2)(WORDS))
    _, fitted = primal_reference(model.kernel_(X), V, model.loss_, 1.0, WEIGHTS, intercept)
    distances = np.sqrt(-model.candidate_scores(X, WORDS) + 1e-12)
    np.testing.assert_allclose(distances, cdist(fitted, V), atol=2e-3)


@pytest.mark.parametrize(
    "operator", [Separable(A), OutputCovariance(), SumOfSeparable([("linear", A), ("rbf", None)])]
)
def test_operators_on_explicit_outputs(operator):
    options = {"operator": operator, "loss": "huber"}
    model = IOKR(output_kernel="linear", **options).fit(X, Y, WEIGHTS)
    H = OVKRegressor(**options).fit(X, Y, WEIGHTS).predict(NEW)
    np.testing.assert_allclose(model.candidate_scores(NEW, Y), -cdist(H, Y, "sqeuclidean"))

    margin = IOKR(output_kernel="linear", operator=operator, loss="max_margin", tol=1e-12)
    parts = getattr(margin.fit(X, Y, WEIGHTS).operator_, "terms", None)
    terms = [(k(X), part.A) for k, part in parts or [(margin.kernel_, margin.operator_)]]
    _, fitted = margin_primal_reference(terms, Y, 1.0, WEIGHTS)
    np.testing.assert_allclose(margin.predict_embedding(X), fitted, atol=1e-3)


@pytest.mark.parametrize(
    "operator",
    [OutputCovariance(), SumOfSeparable([("linear", OutputCovariance()), ("rbf", None)])],
)
def test_covariance_works_in_any_feature_space(operator):
    model = IOKR(output_kernel=Tanimoto(), operator=operator, tol=1e-12).fit(X, SETS)
    V = gram_root(Tanimoto()(SETS))
    H = OVKRegressor(operator=operator, tol=1e-12).fit(X, V).predict(NEW)
    expected = -cdist(H, V, "sqeuclidean")
    np.testing.assert_allclose(model.candidate_scores(NEW, SETS), expected, atol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "huber", "epsilon_svr", "max_margin"])
@pytest.mark.parametrize("y, base", [(Y, None), (np.array(SETS), Tanimoto())], ids=["bits", "sets"])
def test_weights_are_repeats_in_any_order(loss, y, base):
    rng = np.random.default_rng(1)
    counts = rng.integers(0, 3, 30)
    rows = rng.permutation(np.repeat(np.arange(30), counts))
    options = {"loss": loss, "output_kernel": Gaussian(base=base), "tol": 1e-12}
    weighted, repeated = IOKR(**options).fit(X, y, counts), IOKR(**options).fit(X[rows], y[rows])
    np.testing.assert_array_equal(weighted.candidates_, repeated.candidates_)
    np.testing.assert_allclose(
        weighted.candidate_scores(NEW), repeated.candidate_scores(NEW), atol=1e-5
    )


@pytest.mark.parametrize("wrap", [sparse.csr_matrix, sparse.coo_array, pd.DataFrame])
@pytest.mark.parametrize("output_kernel", ["rbf", "linear", Tanimoto()])
def test_containers_give_one_answer_and_come_back(wrap, output_kernel):
    expected = IOKR(output_kernel=output_kernel).fit(X, Y).predict(NEW)
    model = IOKR(output_kernel=output_kernel).fit(wrap(X), wrap(Y))
    decoded = pickle.loads(pickle.dumps(model)).predict(wrap(NEW))
    assert sparse.issparse(decoded) == sparse.issparse(wrap(Y))
    assert np.asarray(dense(decoded)).dtype == expected.dtype == np.int8
    np.testing.assert_array_equal(dense(decoded), expected)
    assert model.score(wrap(NEW), expected) == 1


def test_the_users_own_objects_come_back():
    graphs = [{"nodes": sorted(tags)} for tags in SETS]

    def overlap(A, B):
        return [[len(set(a["nodes"]) & set(b["nodes"])) for b in B] for a in A]

    model = IOKR(kernel=Spectrum(2), output_kernel=overlap).fit(WORDS, graphs)
    assert all(any(found is graph for graph in graphs) for found in model.predict(WORDS))
    own = [graphs[i : i + 1 + i] for i in range(4)]
    top, scores = model.predict_top_k(WORDS[:4], 2, own), model.candidate_scores(WORDS[:4], own)
    assert list(map(len, top)) == [1, 2, 2, 2]
    assert all(top[i][0] is own[i][scores[i].argmax()] for i in range(4))


@pytest.mark.parametrize("loss", ["squared", "huber", "max_margin"])
def test_precomputed_on_both_sides(loss):
    k, g = Gaussian(0.3), Gaussian(0.2)
    direct = IOKR(kernel=k, output_kernel=g, loss=loss, tol=1e-12).fit(X, Y)
    model = IOKR(
        kernel="precomputed", output_kernel=Precomputed(g(Y)), loss=direct.loss_, tol=1e-12
    )
    scores = model.fit(k(X), np.arange(30)).candidate_scores(k(NEW, X), range(30))
    np.testing.assert_allclose(scores, direct.candidate_scores(NEW, Y), atol=1e-5)
    folds = cross_val_score(direct.set_params(loss=direct.loss_), X, Y, cv=3)
    model.set_params(output_kernel=g)
    np.testing.assert_allclose(cross_val_score(model, k(X), Y, cv=3), folds)


def test_a_search_reaches_the_output_kernel():
    grid = {"iokr__output_kernel__gamma": [1e-9, 0.5]}
    search = GridSearchCV(make_pipeline(StandardScaler(), IOKR()), grid, cv=3).fit(X, Y)
    assert 0.5 < search.best_score_ < 0.95


@pytest.mark.parametrize("output_kernel", ["rbf", "linear"])
@pytest.mark.parametrize("scale, offset", [(1e-8, 0), (1e8, 0), (1, 1e8)])
def test_units_do_not_matter(output_kernel, scale, offset):
    model = IOKR(output_kernel=output_kernel, loss="huber")
    expected = model.fit(X, Y).predict(NEW).astype(float) * scale + offset
    decoded = model.fit(X * scale + offset, Y.astype(float) * scale + offset)
    np.testing.assert_array_equal(decoded.predict(NEW * scale + offset), expected)


@pytest.mark.parametrize("loss", ["squared", "huber", "max_margin"])
@pytest.mark.parametrize("word", ["abcd", ""])
@pytest.mark.parametrize("n", [1, 5])
def test_constant_outputs(loss, word, n):
    model = IOKR(output_kernel=Spectrum(), loss=loss).fit(X[:n], [word] * n)
    assert model.predict(NEW).tolist() == [word] * 8
    assert np.isfinite(model.candidate_scores(NEW, ["xyz"])).all()


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize("operator", [None, OutputCovariance()])
def test_every_row_a_landmark_gives_the_dense_model(loss, operator):
    options = {"output_kernel": Tanimoto(), "loss": loss, "operator": operator, "tol": 1e-12}
    full, same = (IOKR(landmarks=m, **options).fit(X, SETS, WEIGHTS) for m in (None, 30))
    np.testing.assert_allclose(same.candidate_scores(NEW), full.candidate_scores(NEW), atol=1e-5)


def test_few_landmarks_fit_the_projected_outputs():
    k, g, rows = Gaussian(0.3), Gaussian(0.2), [0, 3, 4, 9, 11]
    model = IOKR(kernel=k, output_kernel=g, landmarks=rows, fit_intercept=False).fit(X, X)
    F, V = (h(X, X[rows]) @ np.linalg.inv(gram_root(h(X[rows]))).T for h in (k, g))
    H = F @ np.linalg.solve(F.T @ F + np.eye(5), F.T @ V)
    expected = 2 * H @ V.T - 1 - (H**2).sum(axis=1)[:, None]
    np.testing.assert_allclose(model.candidate_scores(X, X), expected, atol=1e-6)


def test_landmarks_make_no_square_array():
    inputs = np.random.default_rng(2).normal(size=(5000, 2))
    tracemalloc.start()
    with config_context(working_memory=4):
        model = IOKR(landmarks=20, random_state=0).fit(inputs, np.tanh(inputs))
        score = model.score(inputs, np.tanh(inputs))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.95
    assert peak < 8 * 5000**2 / 5


@pytest.mark.parametrize(
    "options, y, message",
    [
        ({"loss": "max_margin", "fit_intercept": True}, Y, "MaxMargin takes no intercept"),
        ({"loss": "max_margin", "landmarks": 5}, Y, "MaxMargin takes no landmarks"),
        ({"operator": Separable(A)}, Y, 'output_kernel="linear"'),
        ({"operator": SumOfSeparable([("rbf", A)])}, Y, 'output_kernel="linear"'),
        ({"output_kernel": "precomputed"}, Y, r"Precomputed\(gram\)"),
        ({"output_kernel": "jaccard"}, Y, "output_kernel"),
        ({"output_kernel": lambda A, B: -Linear()(A, B)}, Y, "not positive semidefinite"),
        ({"fit_intercept": "yes"}, Y, "fit_intercept"),
        ({"alpha": 0}, Y, "alpha"),
        ({}, WORDS, r"Spectrum\(\) for strings"),
        ({}, Y[1:], "30 rows and y has 29"),
        ({"output_kernel": Spectrum()}, [None, *WORDS[1:]], "missing"),
    ],
)
def test_bad_input_is_named(options, y, message):
    with pytest.raises(ValueError, match=message):
        IOKR(**options).fit(X, y)


def test_an_oversize_dense_fit_is_refused():
    with pytest.raises(ValueError, match="landmarks"):
        IOKR().fit(np.zeros((10**6, 1)), np.zeros(10**6))


@pytest.mark.parametrize("loss", ["epsilon_svr", "max_margin"])
def test_running_out_of_iterations_warns(loss):
    with pytest.warns(ConvergenceWarning, match="gap"):
        model = IOKR(loss=loss, max_iter=1, alpha=0.1).fit(X, Y)
    assert model.predict(NEW).shape == (8, 5)


@pytest.mark.parametrize("seed", range(40))
def test_margin_solver_is_certified(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 60)
    rows = rng.integers(0, n, n)
    inputs = rng.normal(size=(n, 2))[rows]
    outputs = (rng.normal(size=(n, 3)) * 10 ** rng.uniform(-1, 1, (n, 1)))[rows]
    units, s = 10.0 ** rng.integers(-8, 9), rng.uniform(0.1, 3, n)
    Q = [Linear(), Gaussian(0.5)][seed % 2](inputs) * (outputs @ outputs.T) * units
    alpha = 10 ** rng.uniform(-3, 3) * units
    a = solve_margin(Q, alpha, sample_weight=s).coef
    margins = Q @ a / alpha
    primal, dual = s @ np.maximum(1 - margins, 0) + a @ margins / 2, a.sum() - a @ margins / 2
    assert ((a >= 0) & (a <= s)).all()
    assert primal - dual <= 1e-6 * primal


@pytest.mark.parametrize("alpha", [1e-3, 1.0, 1e6])
@pytest.mark.parametrize("intercept", [False, True])
def test_ridge_bound_covers_the_true_gap(alpha, intercept):
    rng = np.random.default_rng(3)
    K, s = Gaussian(0.5)(rng.normal(size=(300, 2))), rng.uniform(0.1, 3, 300)
    V = np.tril(rng.normal(size=(300, 200)), -50)
    solution = solve_ridge(K.copy(), V, alpha, s, intercept, tol=1e-6)
    W = solution.coef
    E = V - solution.intercept - K @ W / alpha - W / s[:, None]
    assert s @ (E**2).sum(axis=1) / 2 <= solution.certificate * solution.objective
    assert not intercept or np.abs(W.sum(axis=0)).max() < 1e-9


@pytest.mark.parametrize("random_state", [None, np.random.default_rng(0)])
def test_both_kernels_share_their_landmark_rows(random_state):
    outputs = np.sin(3 * X)
    model = IOKR(landmarks=6, random_state=random_state).fit(X, outputs)
    assert set(map(tuple, model.anchors_)) == set(map(tuple, outputs[model.landmark_indices_]))


def test_the_score_reads_true_outputs_as_the_training_ones():
    model = IOKR(output_kernel=Tanimoto()).fit(X, SETS)
    assert model.score(X, [sorted(tags) for tags in SETS]) == model.score(X, SETS) > 0.5
    with pytest.raises(ValueError, match="sets of labels"):
        model.score(X, WORDS)
    frame = pd.DataFrame(Y, columns=list("abcde"))
    with pytest.raises(ValueError, match="y must have the training outputs' columns"):
        IOKR().fit(X, frame).score(X, frame[list("edcba")])


@pytest.mark.parametrize("outputs", [list(map(sorted, SETS)), list(map(tuple, WORDS))])
def test_lists_of_tags_under_a_vector_kernel_are_named(outputs):
    with pytest.raises(ValueError, match=r"y holds objects .* Tanimoto"):
        IOKR().fit(X, outputs)


def test_graphs_as_sparse_matrices_are_told_apart():
    graphs = [sparse.csr_array(np.diag(row)) for row in Y]

    def kernel(first, second):
        return np.array([[a.multiply(b).sum() for b in second] for a in first], dtype=float)

    predicted = IOKR(output_kernel=kernel).fit(X, graphs).predict(NEW)
    expected = IOKR(output_kernel="linear").fit(X, Y).predict(NEW)
    np.testing.assert_array_equal([graph.diagonal() for graph in predicted], expected)
