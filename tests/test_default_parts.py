"""The default method's parts against NumPy and scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestNeighbors

from oneclass.features import Features
from oneclass.methods import layout, likeness
from oneclass.methods.gaussian import whitening_for
from oneclass.methods.memory import Memory
from oneclass.models import memory


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def nearest(queries, keys, count, barred=None):
    barred = None if barred is None else torch.from_numpy(barred)
    found = memory.nearest(torch.from_numpy(queries)[None], torch.from_numpy(keys), count, barred)
    return found[0].numpy()


def exact(queries, keys, count):
    return NearestNeighbors().fit(keys).kneighbors(queries, min(count, len(keys)))[1]


@pytest.mark.parametrize("keys", [1, 3, 100])
def test_the_neighbours_among_few_keys_are_exact(keys):
    queries, keys = normal(300, 8), normal(keys, 8, seed=1)
    assert np.array_equal(nearest(queries, keys, 4), exact(queries, keys, 4))


def test_among_many_keys_the_nearest_is_exact_and_the_next_nearly_always():
    queries, keys = normal(300, 8), normal(3001, 8, seed=1)
    found, expected = nearest(queries, keys, 4), exact(queries, keys, 4)
    assert np.array_equal(found[:, 0], expected[:, 0])
    assert (found[:, :, None] == expected[:, None]).any(2).mean() > 0.97


def test_barred_keys_are_no_neighbours():
    keys, barred = normal(1000, 8), np.arange(1000) < 400
    found = nearest(keys[:400], keys, 4, barred)
    assert found.min() >= 400
    assert np.array_equal(found[:, :1], 400 + exact(keys[:400], keys[400:], 1))


def test_a_residual_is_from_a_blend_of_neighbours_whitened_and_in_tolerances():
    bank, patches, axes = normal(90, 12), normal(20, 12, seed=1), normal(5, 12, seed=2)
    parts = {
        "bank": bank,
        "axes": axes,
        "keys": bank @ axes.T,
        "whitening": normal(12, 12, seed=3),
        "tolerance": np.exp(normal(90, seed=4)),
        "accepted": (np.arange(90) % 2).astype(np.float32),
    }
    model = memory.PatchMemory(**{name: torch.from_numpy(x) for name, x in parts.items()})
    residuals, accepted = (x[0].numpy() for x in model(torch.from_numpy(patches)[None]))
    for index, near in enumerate(exact(patches @ axes.T, parts["keys"], memory.NEIGHBOURS)):
        squared = ((bank[near] - patches[index]) ** 2).sum(1)
        weights = np.exp(-memory._SHARPNESS * squared / squared.min())
        residual = patches[index] - np.average(bank[near], 0, weights)
        expected = parts["whitening"] @ residual / parts["tolerance"][near].mean()
        assert residuals[index] == pytest.approx(expected, abs=1e-3)
        assert accepted[index] == pytest.approx(np.average(near % 2, 0, weights), abs=1e-4)


def test_the_layout_error_is_a_ridge_regressions_whitened_by_left_out_images():
    spreads = np.linspace(0.2, 2, 80, dtype=np.float32)
    good, new = normal(12, 3, 4, 80) * spreads, normal(2, 3, 4, 80, seed=1) * spreads
    model, _ = layout.fit_layout(Features.of(overview=good, accepted=np.zeros(12, bool)))

    reduce = PCA(layout._CHANNELS, svd_solver="full").fit(good.reshape(-1, 80)).transform
    known, asked = (reduce(x.reshape(-1, 80)).reshape(len(x), -1) for x in (good, new))
    known, asked = known - known.mean(0), asked - known.mean(0)
    ridge = Ridge(layout._RIDGE * (known**2).sum(1).mean(), fit_intercept=False)

    def error(images, image):
        return (image - ridge.fit(images.T, image).predict(images.T)).reshape(12, -1)

    left_out = np.concatenate([error(np.delete(known, i, 0), known[i]) for i in range(12)])
    moments = left_out.T @ left_out / len(left_out)
    moments += layout._RIDGE * moments.diagonal().mean() * np.eye(len(moments))
    errors = np.concatenate([error(known, image) for image in asked])
    expected = np.sqrt((errors @ np.linalg.inv(moments) * errors).sum(1))
    assert model(torch.from_numpy(new)).flatten().numpy() == pytest.approx(expected, rel=2e-3)


def test_whitened_rows_of_two_fits_are_on_the_same_axes():
    """Or the residuals that teach the defects, which come from several folds, would not compare."""
    rows = torch.randn(4000, 8, generator=torch.Generator().manual_seed(0))
    first, second = (whitening_for(half, ridge=0.5) for half in rows.split(2000))
    assert torch.allclose(first, second, atol=0.05)


def test_the_likeness_adds_two_of_fishers_discriminants():
    spreads = np.linspace(0.2, 2, 10, dtype=np.float32)
    good, bad = normal(2, 400, 10) * spreads, normal(2, 1, 10, seed=1).repeat(2, 1)
    new = normal(2, 30, 10, seed=2)
    suspects = [likeness.Suspects(*torch.from_numpy(x[:, None])) for x in (good, bad)]
    model = likeness.fit_likeness(suspects[0], suspects[1:], whitening=torch.eye(10))

    on_good, on_new = 0, 0
    for usual, unusual, asked in zip(good, bad, new, strict=True):
        shrinkage = likeness._RIDGE / (1 + likeness._RIDGE)
        reference = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage)
        reference.fit(np.r_[usual, unusual], np.arange(402) >= 400)
        spread = reference.decision_function(usual).std()
        on_good += reference.decision_function(usual) / spread
        on_new += reference.decision_function(asked) / spread
    expected = (on_new - on_good.mean()) / on_good.std()
    assert model(*torch.from_numpy(new)).numpy() == pytest.approx(expected, abs=1e-3)


def test_a_looks_bank_has_only_its_own_patches():
    patches = normal(6, 40, 12)
    train = Features.of(close_patches=patches, group=np.arange(6), accepted=np.arange(6) == 5)
    settings = {"sample_size": 300, "bank_size": 300, "worst_share": 0.1, "rarity_power": 2}
    bank = Memory(ridge=0.5, **settings).solve(train, slice(10, 40), "fine")
    assert sorted(bank.patches.tolist()) == sorted(patches[:, 10:].reshape(-1, 12).tolist())


def test_a_folds_memory_has_nothing_of_the_images_that_it_holds_out():
    patches, groups = normal(6, 40, 12), np.arange(6)
    patches[5] *= 100
    train = Features.of(close_patches=patches, group=groups, accepted=np.zeros(6, bool))
    settings = {"sample_size": 240, "bank_size": 240, "worst_share": 0.1, "rarity_power": 2}
    bank = Memory(ridge=0.5, **settings).solve(train, slice(0, 40), "normal")
    whole, fold = (bank.memory_of(torch.arange(count)) for count in (6, 5))
    assert sorted(fold.bank.tolist()) == sorted(patches[:5].reshape(-1, 12).tolist())
    assert fold.whitening.norm() > 10 * whole.whitening.norm()
