"""Files as people save them."""

import gc
import io
import struct
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from oneclass import Detector, bgr
from oneclass.errors import UnreadableImage
from oneclass.images import decoding
from oneclass.images.levels import Levels
from oneclass.images.sources import as_sources


def decoded(image, levels=None):
    (source,) = as_sources(image)
    return np.asarray(decoding.picture(source, levels or Levels(), 10_000).convert("RGB"))


def levels_of(images):
    return decoding.survey(list(as_sources(images))).levels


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


def with_a_thumbnail(array, path, nested=False, **options):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(array[::4, ::4], subfiletype=1, subifds=int(nested), metadata=None)
        tiff.write(array, metadata=None, **options)


def as_rgb(array):
    return np.asarray(Image.fromarray(array).convert("RGB"))


def with_a_late_chunk(kind, content):
    """Make a writer of PNGs whose turn comes after the pixels, as ImageMagick's and ExifTool's."""

    def write(array, path):
        data = imagecodecs.png_encode(np.rot90(array).copy())
        chunk = struct.pack(">I4s", len(content), kind) + content
        path.write_bytes(data[:-12] + chunk + struct.pack(">I", zlib.crc32(chunk[4:])) + data[-12:])

    return write


EXIF, XMP = turned(6).tobytes(), b'<rdf:Description tiff:Orientation="6"/>'
EXIF_AS_TEXT = b"\nexif\n%d\n%s\n" % (len(EXIF), EXIF.hex().encode())
ANY = {
    "thumbnail.tif": with_a_thumbnail,
    "thumbnail-16.tif": lambda a, p: with_a_thumbnail(deep(a), p),
    "thumbnail-nested.tif": lambda a, p: with_a_thumbnail(a, p, nested=True),
    "webp.tif": lambda a, p: tifffile.imwrite(
        p, as_rgb(a), compression="webp", compressionargs={"lossless": True}
    ),
    "cmyk-16.tif": lambda a, p: tifffile.imwrite(
        p, deep(np.asarray(Image.fromarray(as_rgb(a)).convert("CMYK"))), photometric="separated"
    ),
    "infrared-16.tif": lambda a, p: tifffile.imwrite(
        p, deep(as_rgb(a)[..., [0, 1, 2, 0]]), photometric="rgb", extrasamples=["unspecified"]
    ),
    **{
        f"{bits}.tif": lambda a, p, bits=bits: tifffile.imwrite(
            p, (a / 255 * (2**bits - 1)).round().astype("u2"), bitspersample=bits
        )
        for bits in (10, 12, 14)
    },
    "8.j2k": lambda a, p: Image.fromarray(a).save(p),
    "turned-late.png": with_a_late_chunk(b"eXIf", EXIF[6:]),
    "turned-late-text.png": with_a_late_chunk(
        b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(EXIF_AS_TEXT)
    ),
    "turned-late-xmp.png": with_a_late_chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP),
    "turned-late-packed-xmp.png": with_a_late_chunk(
        b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(XMP)
    ),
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


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("kind", ["unassalpha", "assocalpha"])
@pytest.mark.parametrize("opacity", [0.25, 0.5])
def test_partly_opaque_pixels_blend_with_white(photo, tmp_path, dtype, kind, opacity):
    colours = np.asarray(photo.resize((60, 40))) / 255
    stored = colours * (opacity if kind == "assocalpha" else 1)
    stored = np.dstack([stored, np.full((40, 60), opacity)])
    stored = stored if dtype == "f4" else (stored * np.iinfo(dtype).max).round()
    tifffile.imwrite(
        tmp_path / "a.tif", stored.astype(dtype), photometric="rgb", extrasamples=[kind]
    )
    expected = 255 * (colours * opacity + 1 - opacity)
    assert np.abs(decoded(tmp_path / "a.tif") - expected).max() <= 2


def test_a_deep_colour_jpeg_2000_keeps_its_depth(photo, tmp_path):
    array, path = np.asarray(photo.resize((60, 40))), tmp_path / "a.jp2"
    twelve = (array * (4095 / 255)).round().astype(np.uint16)
    path.write_bytes(imagecodecs.jpeg2k_encode(twelve, codecformat="jp2", reversible=True))
    assert np.array_equal(decoded(path, levels_of(path)), array)
    noise = np.random.default_rng(0).integers(4080, size=(40, 60, 3), dtype=np.uint16)
    path.write_bytes(imagecodecs.jpeg2k_encode(noise, bitspersample=12, reversible=True))
    assert np.array_equal(decoded(path), Image.open(path))


def test_a_turned_jpeg_with_an_odd_tag_is_read(photo, tmp_path):
    # The second tag, the resolution, holds text where a fraction belongs.
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72", 0)
    photo.resize((40, 60)).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    assert np.array_equal(decoded(tmp_path / "a.jpg"), np.rot90(Image.open(tmp_path / "a.jpg"), -1))


REFUSED = {
    "raw.tif": (lambda a, p: with_a_thumbnail(deep(a), p, True, photometric="cfa"), "camera raw"),
    "negative.tif": (
        lambda a, p: tifffile.imwrite(p, a, extratags=[(50706, "B", 4, (1, 4, 0, 0))]),
        "camera raw",
    ),
    "a.nef": (lambda a, p: tifffile.imwrite(p, a), "camera raw"),
    **{
        f"{bands}-bands.tif": (
            lambda a, p, bands=bands: tifffile.imwrite(
                p, np.stack([a] * bands), photometric="minisblack", planarconfig="separate"
            ),
            f"{bands} channels",
        )
        for bands in (2, 4, 9)
    },
    "unseen.png": (lambda a, p: Image.fromarray(np.dstack([a, 0 * a])).save(p), "transparent"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_misread_is_refused(photo, tmp_path, name):
    write, cause = REFUSED[name]
    write(np.asarray(photo.resize((60, 40)).convert("L")), tmp_path / name)
    with pytest.raises(UnreadableImage, match=cause):
        decoded(tmp_path / name)


def thermal(seed, hot_spot=0):
    """Counts of 29,500 to 30,000: a warm plate before a cool wall."""
    y, x = np.mgrid[-1:1:64j, -1:1:80j]
    counts = 29500 + 500 * np.exp(-((x / 0.6) ** 6 + (y / 0.6) ** 6))
    counts[28:36, 36:44] += hot_spot
    return (counts + np.random.default_rng(seed).normal(0, 4, x.shape)).round().astype(np.uint16)


UNITS = {
    "counts": lambda a: a,
    "signed": lambda a: (a - 29800.0).astype(np.int16),
    "heights to 3": lambda a: ((a - 29400.0) / 200).astype(np.float32),
    "heights to 1": lambda a: ((a - 29400.0) / 610).astype(np.float32),
    "up to 10 bits": lambda a: a - 28995,
    "far from zero": lambda a: 1e6 + a / 1e4,
}


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("flaw", ["none", "stray file", "stuck pixels"])
def test_a_narrow_band_keeps_its_contrast_and_room_for_a_hot_spot(unit, flaw):
    training = [thermal(seed) for seed in range(6)]
    if flaw == "stray file":
        training[2] = np.linspace(29000, 60000, 64 * 80).reshape(64, 80).astype(np.uint16)
    for frame in training if flaw == "stuck pixels" else ():
        frame[3:60:9, 7], frame[5:60:9, 70] = 29000, 60000
    levels = levels_of(map(UNITS[unit], training))
    good, hot = (decoded(UNITS[unit](thermal(9, spot)), levels).astype(int) for spot in (0, 120))
    assert np.ptp(good) > 140
    assert (hot - good)[28:36, 36:44].min() > 25


def test_a_thermal_detector_catches_hot_spots_and_far_off_frames():
    frames = [thermal(seed) for seed in range(30)]
    detector = Detector.fit(frames[:20], method="knn", backbone="pixels")
    assert detector.predict(frames[20:]).sum() <= 2
    assert detector.predict([thermal(seed, 120) for seed in range(30, 35)]).all()
    for shift in (-29000, -1000, -300, 300, 1000, 30000):
        (outcome,) = detector.inspect((frames[25] + float(shift)).astype(np.uint16))
        assert isinstance(outcome, UnreadableImage) or outcome.anomalous


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_float_pictures_keep_the_scale_of_their_files(photo, mode):
    array = np.atleast_3d(photo.convert(mode)) / 255
    smoothed = (array[:, 1:] * 0.3 + array[:, :-1] * 0.7).astype(np.float32)
    assert levels_of(smoothed).real == levels_of(real(np.asarray(photo) // 9)).real == (0, 1)


@pytest.mark.parametrize(
    ("shape", "if_colour", "if_grey"),
    [
        ((1, 20, 30), 1, 1),
        ((3, 20, 30), 1, 3),
        ((4, 20, 30), 1, 4),
        ((5, 20, 30), 5, 5),
        ((20, 30, 3), 1, 1),
        ((4, 1, 20, 30), 4, 4),
        ((2, 3, 20, 30), 2, 2),
        ((3, 20, 30, 4), 3, 3),
    ],
)
def test_a_short_stack_is_frames_where_grey_images_are_expected(shape, if_colour, if_grey):
    for images in (np.zeros(shape, np.uint8), [torch.zeros(shape)], bgr(np.zeros(shape))):
        for grey, count in ((False, if_colour), (True, if_grey)):
            found = [source.array.shape[:2] for source in as_sources(images, grey=grey)]
            assert found == [(20, 30)] * count


def test_the_last_batch_of_grey_frames_is_a_batch_too():
    assert len(list(as_sources(torch.zeros(28, 20, 30).split(8)))) == 28


def test_bgr_arrays_give_the_same_picture(photo):
    rgb = np.array(photo.resize((60, 40)))
    frame = rgb[..., ::-1].copy()
    planes = torch.from_numpy(frame).permute(2, 0, 1)
    for form in (frame, opaque(frame), deep(frame), frame[None], planes, iter([frame])):
        assert np.array_equal(decoded(bgr(form)), rgb)
    assert np.array_equal(decoded(bgr(Image.fromarray(rgb))), rgb)
    assert np.array_equal(decoded(bgr(rgb[..., 0])), decoded(rgb[..., 0]))


def test_an_error_keeps_no_pixels_alive(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((123, 321), np.nan, np.float32))
    with pytest.raises(UnreadableImage) as caught:
        decoded(tmp_path / "a.tif")
    gc.collect()
    frames = [entry.frame.f_locals for entry in caught.traceback]
    assert not any(isinstance(v, np.ndarray) for frame in frames for v in frame.values())
    assert caught.value.__context__ is caught.value.__cause__ is None


def test_threads_decode_no_more_pixels_at_once_than_one_image_may_have():
    lock, decoding_now, counts = threading.Lock(), [], []

    def slowly(opened):
        with lock:
            decoding_now.append(1)
            counts.append(len(decoding_now))
        time.sleep(0.05)
        decoding_now.pop()

    fifty_megapixels = np.broadcast_to(np.uint16(0), (5000, 10_000))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(decoding.read, as_sources([fifty_megapixels] * 6), [slowly] * 6))
    assert max(counts) == 2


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
    assert levels_of([*arrays, deep(digits[0][0])]).integer == (0, 4095)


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
    wanted = ["A.JPG", "deep/er/b.Tiff", "phone.HEIC", "x.j2k", "x.orf", "x.raf", "x.raw", "x.rw2"]
    for name in [*wanted, "Thumbs.db", ".DS_Store", "._A.JPG", "__MACOSX/c.jpg", "notes.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    assert [source.name for source in as_sources(tmp_path)] == [
        str(tmp_path / name) for name in wanted
    ]


def test_a_broken_link_is_reported_and_spares_the_rest(photo, tmp_path):
    photo.save(tmp_path / "z.jpg")
    for name, target in {"day 2": "unmounted", "itself": "itself", "notes.txt": "gone"}.items():
        (tmp_path / name).symlink_to(target)
    *links, image = as_sources(tmp_path)
    assert image.name.endswith("z.jpg")
    for link, name in zip(links, ("day 2", "itself"), strict=True):
        with pytest.raises(UnreadableImage, match=f"{name}: a link that leads nowhere"):
            decoded(link)
