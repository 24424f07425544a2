"""The threshold on folders as they come: with strays, copies, several products or few images."""

import numpy as np
import pytest
import torch
from conftest import save_all
from PIL import Image
from scenes import fit, frames, marked

from oneclass import Detector, OneClassError
from oneclass.backbones.thumbnail import thumbnail
from oneclass.detector.copies import copy_groups

GOOD, NEW = frames("temple", 24), frames("temple", 10, seed=1)
BAD = [marked(frame) for frame in NEW[:4]]
FLOWERS, NEW_FLOWERS = frames("flower", 8), frames("flower", 6, seed=1)


@pytest.fixture(scope="module")
def clean():
    return fit(GOOD)


def test_a_clean_folder_loses_no_image(clean):
    assert not clean.set_aside
    listed = [score for _, score in clean.least_typical]
    assert len(listed) == 24 and listed == clean.calibration.scores[::-1].tolist()
    assert clean.predict(BAD).all()
    assert clean.predict(NEW).sum() <= 3


@pytest.mark.parametrize(
    "strays",
    [FLOWERS[:1], [np.zeros_like(GOOD[0])], FLOWERS[:4]],
    ids=["another product", "a black frame", "four of a kind"],
)
def test_strays_are_named_and_change_nothing(strays, clean, tmp_path, capsys):
    detector = fit(save_all(tmp_path, [*GOOD, *strays]))
    names = {str(tmp_path / f"{24 + index:03}.png") for index in range(len(strays))}
    assert {image.name for image in detector.set_aside} == names
    said = capsys.readouterr().err
    assert all(name in said for name in names)
    assert detector.threshold == pytest.approx(clean.threshold, abs=1)
    assert detector.predict([*BAD, *strays]).all()


def test_a_defect_among_the_good_images_hides_no_other():
    detector = fit([*GOOD, marked(NEW[9], (30, 5, 80, 55))])
    assert [image.name for image in detector.set_aside] == ["image[24]"]
    assert detector.predict(BAD).all()


def test_mirrored_and_repeated_images_count_once_and_the_rate_holds(digits, capsys):
    rates = []
    for seed in range(10):
        images = np.random.default_rng(seed).permutation(digits[seed])
        large = [np.asarray(Image.fromarray(image).resize((32, 32))) for image in images]
        folder = [*large[:39], *large[:39], *(image[:, ::-1] for image in large[:39])]
        noisy = [image + (image < 255) * np.eye(32, dtype=np.uint8) for image in large[:39]]
        detector = Detector.fit(folder + noisy, method="knn", backbone="pixels")
        assert 35 <= len(detector.calibration.scores) <= 39
        rates.append(detector.predict(large[39:]).mean())
    assert 0.02 < np.mean(rates) < 0.09
    assert "With copies as one, the 156 good images count as 39" in capsys.readouterr().err


@pytest.mark.parametrize("method", ["auto", "knn"])
@pytest.mark.parametrize("labelled", [False, True])
def test_a_common_product_hides_no_defect_of_a_rare_one(method, labelled):
    labels = ["temple"] * 24 + ["flower"] * 8 if labelled else None
    detector = fit(GOOD + FLOWERS, labels, method=method)
    assert not detector.set_aside
    assert len(detector.model.centre) == 2
    stained = [marked(frame, (30, 10, 72, 52)) for frame in NEW[:3] + NEW_FLOWERS[:3]]
    assert detector.predict(stained).all()
    assert detector.predict(NEW[:6] + NEW_FLOWERS).sum() <= 4
    named = [verdict.label for verdict in detector.inspect([NEW[0], NEW_FLOWERS[0]])]
    assert named == (["temple", "flower"] if labelled else [None, None])


def test_two_products_whose_parts_hardly_differ_are_not_two_groups_of_copies():
    pixels = torch.tensor(np.array(GOOD + FLOWERS)).movedim(3, 1) / 255
    assert len(set(copy_groups(thumbnail(pixels)))) == 2  # by their pixels alone
    detector = fit(GOOD + FLOWERS, size=84)
    assert len(detector.calibration.scores) >= 30
    assert detector.predict(BAD).all()


@pytest.mark.parametrize("method", ["occnn", "ocnn", "capsnet"])
@pytest.mark.parametrize("labelled", [False, True])
def test_a_method_that_trains_takes_two_products(method, labelled, tmp_path):
    labels = ["temple"] * 24 + ["flower"] * 8 if labelled else None
    settings = {"trainer.max_steps": 2} | ({"method.image_size": 20} if method == "capsnet" else {})
    detector = fit(GOOD + FLOWERS, labels, method=method, backbone="resnet18", settings=settings)
    new = NEW[:2] + NEW_FLOWERS[:2]
    detector.save(tmp_path / "m")
    assert np.array_equal(Detector.load(tmp_path / "m", "cpu").score(new), detector.score(new))
    assert len(detector.calibration.scores) <= 16  # the rest were trained on
    if method != "capsnet":  # which joins its own two scores, on one scale
        named = [verdict.label for verdict in detector.inspect(new)]
        assert named == (["temple"] * 2 + ["flower"] * 2 if labelled else [None] * 4)


@pytest.mark.parametrize("method", ["auto", "knn", "mahalanobis", "patch_knn"])
@pytest.mark.parametrize(("count", "rate"), [(1, 1), (2, 1 / 3), (4, 1 / 5)])
def test_one_to_four_images_fit_and_state_the_rate_they_support(method, count, rate):
    detector = fit(GOOD[:count], method=method)
    assert detector.false_alarm_rate == pytest.approx(rate)
    assert len(detector.least_typical) == detector.provenance.images == count
    assert detector.predict([GOOD[0], FLOWERS[0]]).tolist() == [False, True]


def test_a_method_that_trains_needs_five_different_images():
    with pytest.raises(OneClassError, match=r"at least 5 different.*found 4 among 12"):
        Detector.fit(GOOD[:4] * 3, method="ocnn", backbone="pixels")
