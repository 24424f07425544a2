"""What the default method sees, and that it gives one answer however an image reaches it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scenes
from conftest import save_all
from PIL import Image
from scenes import fit, frames, marked

from oneclass import Detector, OneClassError

GOOD, NEW = frames("temple", 24), frames("temple", 10, seed=1)


@pytest.fixture(scope="module")
def detector():
    return fit(GOOD)


def holds(region, x, y):
    left, top, right, bottom = region.box
    return left <= x < right and top <= y < bottom


def test_small_spots_on_a_long_strip_are_caught_and_found():
    detector, places = fit([scenes.strip(seed) for seed in range(10)], size=112), (3, 440, 888)
    verdicts = detector.inspect([scenes.strip(20 + x, spot_at=x) for x in places])
    for x, verdict in zip(places, verdicts, strict=True):
        assert verdict.anomalous and holds(verdict.regions[0], x + 2, 27)
    assert detector.predict([scenes.strip(seed) for seed in range(10, 14)]).sum() <= 2


def test_a_missing_part_is_caught_and_found():
    detector = fit([scenes.board(seed) for seed in range(14)], size=112)
    verdicts = detector.inspect([scenes.board(20 + chip, missing=chip) for chip in range(5)])
    for (x, y), verdict in zip(scenes.CHIPS, verdicts, strict=True):
        assert verdict.anomalous and verdict.mask()[y : y + 20, x : x + 24].any()
    assert detector.predict([scenes.board(seed) for seed in range(14, 19)]).sum() <= 2


def test_the_two_scales_of_the_fine_detail_find_a_mark_and_survive_the_file(tmp_path):
    fitted = fit(GOOD[:8], size=42, detail="fine")
    assert len(fitted.model.closeups) == 2
    fitted.save(tmp_path / "model.safetensors")
    images = [GOOD[0], marked(GOOD[0])]
    assert fitted.predict(images).tolist() == [False, True]
    assert Detector.load(tmp_path / "model.safetensors").score(images) == pytest.approx(
        fitted.score(images), abs=1e-4
    )


def test_failed_lighting_is_anomalous_and_given_as_the_reason(detector):
    glaring = (NEW[0] * 2.0).clip(0, 255).astype(np.uint8)
    dark, bright, stained = detector.inspect([NEW[0] // 2, glaring, marked(NEW[0])])
    assert dark.anomalous and "darker" in dark.reason
    assert bright.anomalous and "brighter" in bright.reason
    assert stained.anomalous and stained.reason is None


def test_a_frame_of_another_shape_is_an_error_that_names_both(detector):
    with pytest.raises(OneClassError, match=r"84×40 pixels.*84×84"):
        detector.score(NEW[0][:40])
    outcomes = detector.inspect([NEW[0][:40], Image.fromarray(NEW[0]).resize((168, 168))])
    assert [isinstance(outcome, OneClassError) for outcome in outcomes] == [True, False]


def test_a_folder_of_several_shapes_takes_any():
    mixed = fit([*GOOD[:5], *(frame[:50] for frame in GOOD[5:10])])
    assert len(mixed.score([NEW[0], NEW[0][:50], NEW[0][:, :30]])) == 3


@pytest.mark.parametrize("count", [3, 4])
def test_a_short_stack_of_grey_frames_gets_a_score_for_each(count):
    grey = np.array(GOOD)[..., 1]
    detector = Detector.fit(grey[:10], method="knn", backbone="pixels")
    stack = grey[10 : 10 + count]
    assert detector.score(stack) == pytest.approx(detector.score(list(stack)), abs=1e-5)


def test_a_large_jpeg_scores_as_its_decoded_pixels(detector, tmp_path):
    Image.fromarray(NEW[0]).resize((900, 900)).save(tmp_path / "x.jpg")
    decoded = np.asarray(Image.open(tmp_path / "x.jpg"))
    assert detector.score(tmp_path / "x.jpg") == detector.score(decoded)


@pytest.mark.parametrize("method", ["auto", "knn"])
def test_an_image_size_that_is_no_multiple_of_a_patch_sees_the_last_pixels(method):
    detector, edged = fit(GOOD[:10], method=method, size=69), NEW[0].copy()
    edged[-8:] = edged[:, -8:] = 255, 0, 255
    assert detector.predict(edged)[0]


def test_saving_and_loading_changes_no_bit(detector, tmp_path):
    detector.save(tmp_path / "m")
    loaded, images = Detector.load(tmp_path / "m", precision="float32"), [NEW[0], marked(NEW[1])]
    assert loaded.threshold == detector.threshold
    assert np.array_equal(loaded.score(images), detector.score(images))
    assert np.array_equal(loaded.heatmap(images[1]), detector.heatmap(images[1]))


@pytest.mark.parametrize(
    ("backbone", "size", "square"), [("resnet18", 112, False), ("vgg16", 224, True)]
)
def test_other_backbones_serve_the_default_method(backbone, size, square):
    detector = fit([frame[:56] for frame in GOOD[:6]], backbone=backbone, size=size)
    bad = marked(NEW[0])[:56]
    height, width = detector.preprocess(bad).shape[1:3]
    assert (height == width) == square  # VGG's fully connected layers fix its input
    (verdict,) = detector.inspect(bad)
    assert verdict.anomalous and holds(verdict.regions[0], 63, 19)


@pytest.mark.parametrize("backbone", ["dinov2_small", "resnet18"])
def test_threads_that_fit_and_score_at_once_leave_the_cache_right(backbone, tmp_path):
    def work(images, cache):
        fitted = fit(images, backbone=backbone, settings={"cache_dir": tmp_path / cache})
        return [*fitted.calibration.scores, *fitted.score(NEW[:2])]

    folders = GOOD[:6], frames("flower", 6)
    alone = [work(images, "alone") for images in folders]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, folders, ["shared"] * 2)) == alone
    assert [work(images, "shared") for images in folders] == alone


def test_fit_goes_on_without_a_writable_cache_and_names_the_remedy(tmp_path, capsys):
    good = save_all(tmp_path / "good", GOOD[:6])
    (tmp_path / "a file").touch()
    detector = fit(good, settings={"cache_dir": tmp_path / "a file" / "cache"})
    assert capsys.readouterr().err.count("ONECLASS_CACHE_DIR") == 1
    assert detector.threshold == fit(good).threshold


def test_copies_of_one_image_may_fill_the_sample_of_good_patches(monkeypatch):
    monkeypatch.setattr("oneclass.methods.closeup._GOOD_IMAGES", 1)
    good = frames("temple", 6)
    assert fit(good, size=42).predict([good[0], marked(good[0])]).tolist() == [False, True]


@pytest.mark.parametrize("count", [1, 3])
def test_with_few_images_a_region_off_the_centre_is_not_learnt_as_blank(count):
    region = np.zeros((84, 84), bool)
    region[20:64, :36] = True
    blank = np.full_like(GOOD[0], GOOD[0][region].mean(0))
    detector = fit(GOOD[:count], region=region)
    assert detector.score(blank)[0] > detector.score(NEW[:3]).max()


def test_no_defect_is_learnt_from_a_drawing_on_a_stray():
    plain, mixed = fit(GOOD[:12]), fit(frames("flower", 1) + GOOD[:12])
    assert len(mixed.set_aside) == 1
    assert mixed.score(NEW[:3]) == pytest.approx(plain.score(NEW[:3]), abs=0.01)
