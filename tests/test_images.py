"""Files as people save them."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from oneclass.errors import UnreadableImage
from oneclass.images import decoding
from oneclass.images.levels import Levels
from oneclass.images.sources import as_sources


def decoded(image, levels=None):
    (source,) = as_sources(image)
    return np.asarray(decoding.picture(source, levels or Levels(), 10_000).convert("RGB"))


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def deep(array):
    return array.astype(np.uint16) * 257


def real(array):
    return (array / 255).astype(np.float32)


def opaque(array):
    return np.dstack([array, np.full(array.shape[:2], np.iinfo(array.dtype).max, array.dtype)])


ANY = {
    "8.png": lambda a, p: Image.fromarray(a).save(p),
    "8.tif": lambda a, p: Image.fromarray(a).save(p, compression="tiff_lzw"),
    "8.bmp": lambda a, p: Image.fromarray(a).save(p),
    "8.pnm": lambda a, p: Image.fromarray(a).save(p),
    "8.webp": lambda a, p: Image.fromarray(a).save(p, lossless=True),
    "misnamed.jpg": lambda a, p: Image.fromarray(a).save(p, "PNG"),
    "cmyk.tif": lambda a, p: Image.fromarray(a).convert("RGB").convert("CMYK").save(p),
    "alpha.png": lambda a, p: Image.fromarray(opaque(a)).save(p),
    "16.png": lambda a, p: p.write_bytes(imagecodecs.png_encode(deep(a))),
    "16-alpha.png": lambda a, p: p.write_bytes(imagecodecs.png_encode(opaque(deep(a)))),
    "16.pnm": lambda a, p: p.write_bytes(
        b"P%d 60 40 65535\n" % (3 + a.ndim) + deep(a).astype(">u2").tobytes()
    ),
    "16.tif": lambda a, p: tifffile.imwrite(p, deep(a), compression="lzw"),
    "16-big-endian.tif": lambda a, p: tifffile.imwrite(p, deep(a), byteorder=">"),
    "float.tif": lambda a, p: tifffile.imwrite(
        p, real(a), photometric="rgb" if a.ndim == 3 else None
    ),
    "float-255.tif": lambda a, p: tifffile.imwrite(
        p, a.astype("f4"), photometric="rgb" if a.ndim == 3 else None
    ),
    "turned.png": lambda a, p: Image.fromarray(np.rot90(a)).save(p, exif=turned(6)),
    "turned.tif": lambda a, p: Image.fromarray(np.rot90(a, -1)).save(p, exif=turned(8)),
    "turned-16.tif": lambda a, p: tifffile.imwrite(
        p, np.rot90(deep(a)), extratags=[(274, "H", 1, 6)]
    ),
}
GREY = {
    "8.gif": lambda a, p: Image.fromarray(a).save(p),
    "16.pgm": lambda a, p: Image.fromarray(deep(a)).save(p),
    "32.tif": lambda a, p: Image.fromarray(deep(a).astype(np.int32)).save(p),
    "turned-16.png": lambda a, p: Image.fromarray(np.rot90(deep(a))).save(p, exif=turned(6)),
    "inverted-16.tif": lambda a, p: tifffile.imwrite(p, 65535 - deep(a), photometric="miniswhite"),
}


@pytest.mark.parametrize(
    ("mode", "name"), [*(("RGB", n) for n in ANY), *(("L", n) for n in ANY | GREY)]
)
def test_one_picture_is_the_same_in_every_format(photo, tmp_path, mode, name):
    picture = photo.resize((60, 40)).convert(mode)
    (ANY | GREY)[name](np.asarray(picture), tmp_path / name)
    assert np.array_equal(decoded(tmp_path / name), picture.convert("RGB"))
    (source,) = as_sources(tmp_path / name)
    assert decoding.survey([source]).sizes == [(60, 40)]
    assert decoding.pixels(source, Levels(), (8, 16), 3, "bicubic").size == (60, 40)


def test_a_jpeg_gives_the_bytes_of_its_pixels_unless_it_is_reduced(photo, tmp_path):
    photo.resize((400, 600)).save(tmp_path / "a.jpg", exif=turned(6))
    file, array = as_sources([tmp_path / "a.jpg", decoded(tmp_path / "a.jpg")])
    exact, reduced, expected = (
        decoding.pixels(source, Levels(), (28, 42), 3, "bicubic", reduced_jpeg)
        for source, reduced_jpeg in ((file, False), (file, True), (array, False))
    )
    assert np.array_equal(exact.pixels, expected.pixels)
    assert not np.array_equal(reduced.pixels, expected.pixels)
    assert exact.size == reduced.size == expected.size == (600, 400)


def test_padding_keeps_the_shape_and_fills_with_the_mean_colour():
    strip = np.zeros((10, 40, 3), np.uint8)
    strip[:, :20] = 200, 100, 50
    found = decoding.pixels(next(as_sources(strip)), Levels(), (8, 8), 3, "nearest", pad=True)
    assert np.array_equal(found.pixels[:2], strip[::5, ::5])
    assert (found.pixels[2:] == (100, 50, 25)).all()


def test_one_picture_is_the_same_in_every_python_form(photo):
    array = np.array(photo.resize((60, 40)))
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    forms = (
        Image.fromarray(array),
        array / 255,
        deep(array),
        array.astype(int),
        tensor,
        tensor[None] / 255,
    )
    assert all(np.array_equal(decoded(form), array) for form in forms)


def test_transparent_parts_are_white():
    cutout = np.full((5, 5, 4), 20, np.uint8)
    cutout[..., 3] = [0, 60, 128, 200, 255]
    assert decoded(cutout)[0, [0, 4], 0].tolist() == [255, 20]
    assert np.array_equal(decoded(deep(cutout)), decoded(cutout))


def test_a_glint_is_clipped_and_a_dark_frame_is_not_taken_for_bytes():
    frame, levels = np.full((5, 5), 200), Levels(integer=(0, 1023))
    assert decoded(frame, levels).max() == 50
    frame[0, 0] = 4095
    assert decoded(frame, levels)[0, :2, 0].tolist() == [255, 50]


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_twelve_bits_in_sixteen_are_scaled_by_the_training_set_not_per_image(photo, tmp_path, mode):
    array = np.asarray(photo.resize((60, 40)).convert(mode))
    twelve = (array * (4095 / 255)).round().astype(np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(twelve))
    levels, channels, _ = decoding.survey(list(as_sources(tmp_path)))
    assert channels == len(mode)
    assert np.array_equal(decoded(tmp_path / "a.png", levels), decoded(array))
    assert decoded(twelve // 16, levels).max() <= 16  # failed lighting stays dark
    with pytest.raises(UnreadableImage, match="white is 4095"):
        decoded(deep(array), levels)


def test_one_stray_file_does_not_darken_the_rest(digits):
    arrays = [digit.astype(np.uint16) * 16 for digit in digits[0][:40]]
    assert Levels.of([*arrays, deep(digits[0][0])]).integer == (0, 4095)


def encoded(image, form, **options):
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return buffer.getvalue()


def png_claiming(side):
    data = bytearray(encoded(Image.new("L", (1, 1)), "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


BAD = {
    "empty": (lambda i: b"", "empty"),
    "cut jpeg": (lambda i: encoded(i, "JPEG")[:9000], "truncated"),
    "cut png": (lambda i: encoded(i, "PNG")[:9000], "truncated"),
    "heic": (lambda i: b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99), "supported format"),
    "postscript": (lambda i: encoded(i, "EPS"), "supported format"),
    "pages": (lambda i: encoded(i, "TIFF", save_all=True, append_images=[i]), "stack"),
    "animation": (lambda i: encoded(i, "GIF", save_all=True, append_images=[i.rotate(9)]), "stack"),
    "nan": (lambda i: encoded(Image.new("F", (4, 4), float("nan")), "TIFF"), "NaN"),
    "large": (lambda i: png_claiming(12_000), "megapixels"),
    "huge": (lambda i: png_claiming(60_000), "megapixels"),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("kind", BAD)
def test_a_bad_file_is_named_with_its_cause(photo, tmp_path, kind):
    make, cause = BAD[kind]
    (tmp_path / "bad.png").write_bytes(make(photo))
    with pytest.raises(UnreadableImage, match=rf"bad\.png: .*{cause}"):
        decoded(tmp_path / "bad.png")


def test_listing_takes_any_case_and_depth_and_leaves_litter(tmp_path):
    wanted = ["A.JPG", "deep/er/b.Tiff", "phone.HEIC"]
    for name in [*wanted, "Thumbs.db", ".DS_Store", "._A.JPG", "__MACOSX/c.jpg", "notes.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    assert [source.name for source in as_sources(tmp_path)] == [
        str(tmp_path / name) for name in wanted
    ]
