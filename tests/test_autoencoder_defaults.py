"""The default autoencoder against PCA, its anomaly scores, and denoising."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelthesis import DeepIOKR, KernelAutoencoder
from kernelthesis.autoencoder.path import thinned
from kernelthesis.kernels import Spectrum

rng = np.random.default_rng(0)
ANGLE = rng.uniform(-2, 2, 300)
ARC = np.c_[np.sin(ANGLE), np.cos(ANGLE), ANGLE / 2]
NOISY = ARC + [0.05, 0.05, 1.0] * rng.normal(size=ARC.shape)
NORMAL = rng.normal(size=(700, 5)) * [3, 2, 1, 1, 1]


def rebuilt(model, rows):
    return model.inverse_transform(model.transform(rows))


def error(model, rows, targets):
    return np.sum((rebuilt(model, rows) - targets) ** 2, axis=1).mean()


@pytest.mark.parametrize(("size", "landmarks"), [(5, None), (5, 60), (15, None)])
def test_raw_breast_cancer_does_not_lose_to_pca(size, landmarks):
    train, test = np.split(np.random.default_rng(0).permutation(load_breast_cancer().data), [250])
    model = KernelAutoencoder(size, landmarks=landmarks, random_state=0).fit(train)
    assert -model.score(test) < 1.02 * error(PCA(size).fit(train), test, test)


@pytest.mark.parametrize(("n", "weight"), [(5, 1), (80, 1e-4), (80, 1), (80, 1e4), (601, 1e-4)])
def test_normal_data_stays_with_pca_at_any_scale_of_the_weights(n, weight):
    model = KernelAutoencoder(tol=1e-12).fit(NORMAL[:n], sample_weight=weight)
    pca = PCA(2).fit(rows := NORMAL[:n])
    # The penalties shrink a score by τ over its axis's eigenvalue; τ is a tenth of PCA's error.
    shrinkage = error(pca, rows, rows) / 10 / pca.singular_values_**2
    expected = pca.inverse_transform(pca.transform(NORMAL) * (1 - shrinkage))
    assert_allclose(rebuilt(model, NORMAL), expected, atol=1e-5)
    assert model.decoder_kernel_.right.factor == 0


def test_the_chosen_kernels_show_a_gamma_and_repeat_the_fit():
    model = KernelAutoencoder(1).fit(ARC[:60])
    assert list(model.held_out_errors_) == ["PCA", "bent PCA", "Gaussian", "path"]
    assert model.encoder_kernel_.gamma > 0 and np.all(model.decoder_kernel_.gamma > 0)
    names = ["encoder_kernel", "decoder_kernel", "encoder_alpha", "decoder_alpha", "init"]
    again = KernelAutoencoder(1, **{name: getattr(model, f"{name}_") for name in names})
    assert_array_equal(again.fit(ARC[:60]).transform(ARC), model.transform(ARC))
    assert again.held_out_errors_ == {}


@pytest.mark.parametrize(
    "levels", [np.eye(4), np.array([[0.0, 0], [0, 1], [1, 0], [1, 1], [2, 0], [2, 1]])]
)
def test_a_table_of_a_few_levels_is_learned(levels):
    rows = levels[np.random.default_rng(0).integers(len(levels), size=240)]
    assert error(KernelAutoencoder(1).fit(rows), levels, levels) < 0.05 * error(
        PCA(1).fit(rows), levels, levels
    )


def test_a_table_pasted_twice_does_not_fool_the_choices():
    X, y = NORMAL[:60], NORMAL[100:160, 0]
    twice = np.tile(X, (2, 1))
    assert KernelAutoencoder().fit(twice).held_out_errors_ == pytest.approx(
        KernelAutoencoder().fit(X).held_out_errors_
    )
    # y is noise. Were copies held out one at a time, the penalty would be the smallest on offer.
    assert DeepIOKR((1,)).fit(twice, np.tile(y, 2)).encoder_alpha_ > 10


def test_very_wide_sparse_rows_are_refused_with_a_remedy_that_works(monkeypatch):
    monkeypatch.setattr("kernelthesis._core.memory.memory_limit", lambda: 4e9)
    wide = sparse.random_array((200, 5_000_000), density=2e-6, format="csr", rng=0)
    with pytest.raises(ValueError, match=r'5,000,000 columns .* feature_kernel="linear"'):
        KernelAutoencoder().fit(wide)
    with pytest.raises(ValueError, match="5,000,000 columns for 200 rows"):
        DeepIOKR().fit(NORMAL[:200], wide)
    model = KernelAutoencoder(feature_kernel="linear", tol=0.1).fit(wide)
    assert -model.score(wide) < (wide**2).sum() / 200
    assert sparse.issparse(rebuilt(model, wide[:3]))


def test_thinning_sees_neither_order_nor_copies():
    key, weights = rng.normal(size=90), 1.0 + np.arange(90) % 3
    copies = rng.permutation(np.repeat(key, weights.astype(int)))
    for limit in 20, 100:
        (rows, s), (others, t) = (
            thinned(weights, limit, key),
            thinned(0 * copies + 1, limit, copies),
        )
        assert len(rows) <= limit
        assert_array_equal(key[rows], copies[others])
        assert_allclose(s, t)


def test_a_pipeline_passes_anomaly_scores_on_and_its_labels_are_ignored():
    pipeline = make_pipeline(StandardScaler(), KernelAutoencoder(1)).fit(ARC[:60], NOISY[:60])
    alone = KernelAutoencoder(1).fit(pipeline[0].transform(ARC[:60]))
    assert_array_equal(
        pipeline.score_samples(NOISY), -alone.reconstruction_error(pipeline[0].transform(NOISY))
    )


@pytest.mark.parametrize("options", [{}, {"landmarks": 30, "random_state": 0}, {"loss": "huber"}])
def test_denoising_beats_plain_fits_and_a_linear_map(options):
    model = KernelAutoencoder(1, **options).fit(NOISY[:100], clean=ARC[:100])
    linear = LinearRegression().fit(NOISY[:100], ARC[:100]).predict(NOISY)
    plain = KernelAutoencoder(1, **options).fit(NOISY[:100])
    ours = error(model, NOISY[100:], ARC[100:])
    assert ours < np.sum((linear - ARC) ** 2, axis=1).mean()
    assert ours < error(plain, NOISY, ARC) / 10


def test_misspelt_words_are_denoised_to_the_clean_ones():
    wrong, right = ["bnana", "banan", "chery", "cherri"], ["banana", "banana", "cherry", "cherry"]
    model = KernelAutoencoder(1, feature_kernel=Spectrum(2)).fit(wrong, clean=right)
    assert list(model.candidates_) == ["banana", "cherry"]
    assert list(rebuilt(model, ["bananna", "herry"])) == ["banana", "cherry"]


def test_clean_rows_unlike_the_inputs_are_named():
    frame = pd.DataFrame(ARC, columns=list("abc"))
    for clean in frame[1:], frame[::-1], frame[["a"]], frame * np.nan:
        with pytest.raises(ValueError, match="clean"):
            KernelAutoencoder().fit(frame, clean=clean)


def test_clean_columns_are_matched_by_name():
    noisy, clean = (pd.DataFrame(rows[:40], columns=list("abc")) for rows in (NOISY, ARC))
    expected = KernelAutoencoder(1).fit(noisy, clean=clean).transform(noisy)
    found = KernelAutoencoder(1).fit(noisy, clean=clean[["c", "b", "a"]]).transform(noisy)
    assert_allclose(found, expected, atol=1e-8)
