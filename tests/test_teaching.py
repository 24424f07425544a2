"""What a user can give besides good images: accepted ones, known defects and a region."""

import numpy as np
import pytest
from conftest import run, save_all
from PIL import Image
from scenes import SIDE, fit, frames, marked

from oneclass import Detector, OneClassError

GOOD, NEW = frames("temple", 24), frames("temple", 10, seed=1)
BAD = [marked(frame) for frame in NEW[:4]]
STAMPED = [marked(frame, (8, 56, 26, 74), "yellow") for frame in frames("temple", 8, seed=2)]
RIGHT = np.tile(np.arange(SIDE) >= SIDE // 2, (SIDE, 1)).astype(np.uint8) * 255


@pytest.fixture(scope="module")
def plain():
    return fit(GOOD)


def test_the_like_of_accepted_images_passes_and_defects_are_still_caught(plain):
    detector = fit(GOOD, accept=STAMPED[:3])
    assert plain.predict(STAMPED[3:]).all()
    assert detector.predict(STAMPED[3:]).sum() <= 1
    assert detector.predict([*BAD, marked(STAMPED[7])]).all()
    assert not detector.set_aside
    assert (len(detector.calibration.scores), detector.provenance.accepted) == (24, 3)


def test_an_image_that_is_both_good_and_accepted_is_accepted():
    detector = fit(GOOD + STAMPED[:1], accept=STAMPED[:1])
    assert not detector.set_aside
    assert len(detector.calibration.scores) == len(detector.least_typical) == 24
    assert not detector.predict(STAMPED[0])[0]
    with pytest.raises(OneClassError, match="not accepted"):
        fit(GOOD[:6], accept=GOOD[:6])


def test_known_defects_raise_their_like_and_survive_saving(plain, tmp_path):
    taught = fit(GOOD, defects=BAD[:2])
    margins = [d.score(BAD[2:]) - d.threshold for d in (taught, plain)]
    assert (margins[0] > margins[1]).all()
    assert taught.predict(STAMPED[:3]).all()  # a kind that it was not shown
    taught.save(tmp_path / "m")
    loaded = Detector.load(tmp_path / "m", precision="float32")
    assert np.array_equal(loaded.score(BAD + NEW[4:6]), taught.score(BAD + NEW[4:6]))


def test_a_known_defect_is_taken_out_of_the_good_images():
    assert fit(GOOD[:10] + BAD[:1], defects=BAD[:1]).provenance.images == 10
    with pytest.raises(OneClassError, match="Every good image is also among the defects"):
        fit(BAD, defects=BAD)


def test_other_methods_refuse_defects():
    with pytest.raises(OneClassError, match="can't learn from defects"):
        fit(GOOD, method="knn", defects=BAD)


def test_unreadable_images_of_each_kind_are_skipped_and_not_counted(tmp_path):
    kinds = {"images": GOOD[:8], "accept": STAMPED[:3], "defects": BAD[:3]}
    folders = {kind: save_all(tmp_path / kind, images) for kind, images in kinds.items()}
    broken = [folder / "001.png" for folder in folders.values()]
    for path in broken:
        path.write_bytes(path.read_bytes()[:999])
    detector = fit(**folders)
    assert [error.name for error in detector.skipped] == list(map(str, broken))
    facts = detector.provenance
    assert (facts.images + len(detector.set_aside), facts.accepted, facts.defects) == (7, 2, 2)
    with pytest.raises(OneClassError, match=r"None of the defects can be read.*001\.png"):
        fit(GOOD[:8], defects=broken[2])
    with pytest.raises(OneClassError, match=r"None of the good images can be read.*001\.png"):
        fit(broken[0], accept=STAMPED[:3])


def cluttered(images):
    """Put noise of the whole range left of the region."""
    rng, images = np.random.default_rng(0), np.array(images)
    left = images[:, :, : SIDE // 2]
    left[:] = rng.integers(0, np.iinfo(images.dtype).max, left.shape)
    return images


@pytest.mark.parametrize(
    "read", [np.array, lambda x: np.array(x, np.uint16)[..., 1] * 16], ids=["8 bits", "16 bits"]
)
def test_nothing_outside_the_region_counts(read):
    good, new = read(GOOD[:8]), read(NEW[:2] + BAD[:2])
    calm, busy = fit(good, region=RIGHT), fit(cluttered(good), region=RIGHT)
    assert busy.threshold == calm.threshold
    assert np.array_equal(busy.score(cluttered(new)), calm.score(new))
    assert calm.predict(new[2:]).all()


def test_the_command_stores_the_region_and_no_box_lies_outside_it(tmp_path):
    Image.fromarray(RIGHT).resize((2 * SIDE, 2 * SIDE), 0).save(tmp_path / "mask.png")
    options = "--region", tmp_path / "mask.png", "--set", "backbone.image_size=56"
    run("fit", save_all(tmp_path / "good", GOOD), "-o", tmp_path / "m.safetensors", *options)
    detector = Detector.load(tmp_path / "m.safetensors")
    assert detector.score(marked(NEW[0], (8, 56, 26, 74))) == detector.score(NEW[0])
    cell = SIDE / next(detector.inspect(NEW[0])).heatmap.shape[1]
    for verdict in detector.inspect(
        [marked(NEW[0], (30, 10, 72, 52)), *frames("flower", 2), NEW[0] // 3]
    ):
        assert verdict.regions
        assert all(region.box[0] >= SIDE // 2 - cell for region in verdict.regions)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (RIGHT * 0, "black all over"),
        (RIGHT[:40], "84×40 pixels, but the training images had the shape of 84×84"),
        (b"no picture", "not an image"),
        (None, "mask.png"),
    ],
    ids=["black", "another shape", "damaged", "missing"],
)
def test_a_bad_mask_is_refused_and_the_old_detector_stays(mask, expected, tmp_path, fails):
    path, model = tmp_path / "mask.png", tmp_path / "m.safetensors"
    Detector.fit(GOOD[:5], method="knn", backbone="pixels").save(model)
    before = model.read_bytes()
    if isinstance(mask, bytes):
        path.write_bytes(mask)
    elif mask is not None:
        Image.fromarray(mask).save(path)
    good = save_all(tmp_path / "good", GOOD[:5])
    message = fails(run, "fit", good, "--region", path, "-o", model)
    assert expected in message and str(path) in message
    assert model.read_bytes() == before
