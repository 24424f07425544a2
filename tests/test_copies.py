import io
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from oneclass.backbones.thumbnail import thumbnail
from oneclass.detector.copies import copy_groups


def groups_of(images, canvas=(224, 224)):
    """The groups of images that were each resized onto one canvas, as the detector does."""
    rows = []
    for image in images:
        resized = Image.fromarray(np.asarray(image)).resize(canvas, Image.Resampling.BILINEAR)
        pixels = torch.from_numpy(np.atleast_3d(np.array(resized))).permute(2, 0, 1) / 255
        rows.append(thumbnail(pixels[None]))
    return copy_groups(torch.cat(rows)).tolist()


def assert_grouped(parts, **options):
    """Each part is a list of its copies. They are shuffled, so that their order gives no hint."""
    images = [(index, image) for index, copies in enumerate(parts) for image in copies]
    owners, images = zip(
        *np.random.default_rng(0).permutation(np.array(images, object)), strict=True
    )
    assert groups_of(images, **options) == [owners.index(owner) for owner in owners]


def assert_apart(images, **options):
    assert groups_of(images, **options) == list(range(len(images)))


def saved_as_jpeg(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG")
    return np.array(Image.open(file))


def resized(image, side):
    return np.array(Image.fromarray(image).resize((side, side)))


def frames(image, count, drift=0.0, noise=1.5):
    """A video of one part, with sensor noise and flicker."""
    rng = np.random.default_rng([count, int(image.sum())])
    picture = Image.fromarray(image)
    moved = [
        picture.rotate(0, Image.Resampling.BICUBIC, translate=(drift * i, drift * i / 3))
        for i in range(count)
    ]
    return [
        (rng.uniform(0.98, 1.02) * np.asarray(frame) + noise * rng.standard_normal(image.shape))
        .clip(0, 255)
        .astype(np.uint8)
        for frame in moved
    ]


@pytest.fixture(scope="module")
def scenes():
    """Eight different views of 210 by 160 pixels."""
    china, flower = load_sample_images().images
    views = [china[y : y + 160, x : x + 210] for y in (100, 260) for x in (0, 210, 420)]
    return views + [flower[y : y + 160, 200:410] for y in (60, 220)]


@pytest.fixture(scope="module")
def bottles(shared):
    """Thirty different bottles before a fixed camera."""
    with tarfile.open(shared / "bottle.tar.gz") as archive:
        files = {m.name: archive.extractfile(m).read() for m in archive if "train/good/" in m.name}
    images = [Image.open(io.BytesIO(files[name])) for name in sorted(files)[:30]]
    return [np.array(image.convert("RGB").resize((224, 224))) for image in images]


@pytest.fixture(scope="module")
def shaken(photo):
    """One scene from a camera that shakes a little."""
    corners = np.random.default_rng(0).permutation([(x, y) for x in range(8) for y in range(8)])
    return [np.asarray(photo)[60 + y : 260 + y, 120 + x : 420 + x] for x, y in 2 * corners[:24]]


COPIES = {
    "exact": lambda image: [image, image.copy()],
    "saved again": lambda image: [image, saved_as_jpeg(image)],
    "resized": lambda image: [image, resized(image, 150), resized(image, 300)],
    "flipped and turned": lambda image: [
        np.rot90(side, turns) for side in (image, image[:, ::-1]) for turns in range(4)
    ],
    "rolled": lambda image: [image, np.roll(image, (3, -7), (0, 1))],
    "cropped": lambda image: [image[:-6, :-6], image[5:-1, 3:-3]],
    "still video": lambda image: frames(image, 6),
    "drifting video": lambda image: frames(image, 4, drift=0.7),
    "mirrored video": lambda image: frames(image, 3) + frames(image[:, ::-1], 2),
}


@pytest.mark.parametrize("kind", COPIES)
def test_copies_of_photographs_are_grouped(scenes, kind):
    assert_grouped([COPIES[kind](scene) for scene in scenes], canvas=(252, 196))


@pytest.mark.parametrize("kind", COPIES)
def test_copies_of_bottles_are_grouped_and_the_bottles_are_not(bottles, kind):
    assert_grouped([COPIES[kind](bottle) for bottle in bottles[:8]] + [[b] for b in bottles[8:12]])


@pytest.mark.parametrize("counts", [(20, 20), (100, 12, 4, 2, 1, 1)])
def test_a_part_may_have_any_number_of_frames(bottles, counts):
    assert_grouped([frames(*part) for part in zip(bottles, counts, strict=False)])


def test_a_long_drift_is_one_chain(scenes):
    assert_grouped([frames(scene, 15, drift=1.5) for scene in scenes[3:5]])


def test_heavy_sensor_noise_hides_no_copies(bottles):
    assert_grouped([frames(bottle, 3, noise=6) for bottle in bottles[:6]])


@pytest.mark.parametrize("count", [4, 10, 30])
def test_bottles_among_other_things_stay_apart(bottles, scenes, count):
    assert_apart([*bottles[:count], *scenes, 0 * bottles[0]])


def test_mirror_images_are_found_in_a_folder_of_two_products(bottles, scenes):
    assert_grouped([[image, image[:, ::-1]] for image in bottles[:10] + scenes])


@pytest.mark.parametrize("count", [5, 12, 24])
def test_a_folder_without_a_gap_has_no_copies(shaken, count):
    assert_apart(shaken[:count])
    assert_apart([*shaken[:count], 0 * shaken[0]])


def test_copies_are_found_among_views_of_one_scene(shaken):
    assert_grouped([[view, saved_as_jpeg(view), view[::-1]] for view in shaken[:10]])


@pytest.mark.parametrize("side", [8, 28, 224])
def test_two_plain_products_that_vary_by_noise_alone_stay_apart(digits, side):
    noise = np.random.default_rng(0).integers(0, 6, (2, 20, 8, 8), np.uint8)
    images = np.stack([digits[0][0], digits[1][0]])[:, None] // 2 + noise
    assert_apart(images.reshape(40, 8, 8), canvas=(side, side))


@pytest.mark.parametrize("side", [8, 28])
def test_handwritten_digits_stay_apart(digits, side):
    assert_apart([image for kind in digits for image in kind[:30]], canvas=(side, side))


@pytest.mark.parametrize("side", [28, 224])
def test_copies_of_enlarged_images_are_grouped(digits, side):
    originals = [resized(digit, 64) for digit in digits[4][:20]]
    parts = [[image, saved_as_jpeg(image), resized(image, 48)] for image in originals]
    assert_grouped(parts, canvas=(side, side))


@pytest.mark.parametrize("canvas", [(1, 1), (8, 8), (1792, 112)])
def test_blank_frames_are_copies_only_of_their_equals(canvas):
    blanks = [np.full((9, 9), level, np.uint8) for level in (0, 90, 0, 255, 90)]
    assert groups_of(blanks, canvas) == [0, 1, 0, 3, 1]
    assert groups_of(blanks[:1] * 3, canvas) == [0, 0, 0]


def test_no_images_have_no_groups():
    assert copy_groups(torch.empty(0, 64, dtype=torch.uint8)).tolist() == []


def test_a_thumbnail_is_small_and_never_enlarged():
    assert thumbnail(torch.ones(2, 3, 112, 1792)).nbytes == 2 * 112 * 112
    assert thumbnail(torch.ones(1, 1, 8, 8)).tolist() == [[255] * 64]
