"""The exported model takes the camera's frames, and prepares them exactly as Python does."""

import numpy as np
import onnxruntime
import pytest
from conftest import ROOT, run
from PIL import Image
from stored_images import as_large_jpeg, as_twelve_bits, frames

from oneclass import Detector, OneClassError
from oneclass.backbones import Backbone, Spec
from oneclass.detector import onnx_input
from oneclass.detector.provenance import Provenance
from oneclass.features import Extractor
from oneclass.images.frames import camera_type
from oneclass.images.levels import Levels
from oneclass.images.sources import ArrayImage

QUICK = {"method": "knn", "backbone": "pixels"}
SPECKLED = np.random.default_rng(0).random((37, 50)) > 0.4


@pytest.mark.parametrize(
    ("interpolation", "dtype", "span", "options"),
    [
        ("bicubic", "uint8", None, {}),
        ("bilinear", "uint8", None, {"reduced_jpeg": True}),
        ("bicubic", "uint8", None, {"region": SPECKLED}),
        ("bicubic", "uint16", (29375.0, 30125.0), {"region": SPECKLED}),
        ("bilinear", "float32", (-0.25, 3.65), {}),
    ],
)
def test_frames_of_any_size_become_the_same_bytes(interpolation, dtype, span, options):
    backbone = Backbone(Spec("pixels", 21, interpolation=interpolation))
    extractor = Extractor(backbone, Levels(span, span), **options)
    model = onnx_input.front(extractor, Provenance("float32", grey=True, dtype=dtype))
    model.ir_version = 10
    session, rng = onnxruntime.InferenceSession(model.SerializeToString()), np.random.default_rng(0)
    sizes = [(21, 21), (190, 191), (316, 320), (190, 30), (3000, 5), (5, 3000)]
    for size in [*sizes, *np.exp(rng.uniform(1, 6.5, (60, 2))).astype(int)]:
        black, white = span or (0, 256)
        beyond = (white - black) / 10 if span else 0
        shape = 2, *size, rng.choice([1, 3])
        batch = rng.uniform(black - beyond, white + beyond, shape).astype(dtype)
        pixels, _ = session.run(None, {"image": batch})
        expected = [extractor.pixels(ArrayImage("", frame)).pixels for frame in batch]
        assert np.array_equal(pixels.transpose(0, 2, 3, 1), expected), shape


def exported(detector, folder, *flags):
    """Export by the command, and return a function from frames to scores and verdicts."""
    detector.save(folder / "model.safetensors")
    run("export", folder / "model.safetensors", *flags)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return lambda batch: session.run(["score", "anomalous"], {"image": np.asarray(batch)})


def agrees(found, detector, images):
    tolerance = 0.01 * float(detector.calibration.scores.std())
    assert found[0] == pytest.approx(detector.score(images), abs=tolerance, rel=1e-5)
    assert found[1].tolist() == detector.predict(images).tolist()


def test_bgr_frames_of_a_region_and_a_frame_of_the_wrong_shape(tmp_path, capfd):
    *good, normal, scratched, _ = frames()
    region = np.zeros((200, 300), np.uint8)
    region[:, 100:] = 255
    detector = Detector.fit(good, region=region, **QUICK)
    judge = exported(detector, tmp_path, "--bgr")
    said = capfd.readouterr()
    assert "uint8 (batch, height, width, 3), BGR" in said.out
    assert "onnxruntime" not in said.err

    jpeg = as_large_jpeg(scratched, tmp_path)
    agrees(judge(np.stack([normal, scratched])[..., ::-1]), detector, [normal, scratched])
    agrees(judge(np.stack([Image.open(jpeg)])[..., ::-1]), detector, jpeg)
    agrees(judge(detector.preprocess(jpeg)[..., ::-1]), detector, jpeg)
    (score,), (anomalous,) = judge([normal.resize((400, 200))])
    assert np.isnan(score)
    assert anomalous
    with pytest.raises(OneClassError, match="one size"):
        detector.preprocess([normal, jpeg])


def test_a_grey_detector_takes_one_channel_or_three(tmp_path):
    *good, normal, scratched, _ = frames()
    detector = Detector.fit([image.convert("L") for image in good], **QUICK)
    judge, grey = exported(detector, tmp_path), np.asarray(normal.convert("L"))
    agrees(judge(grey[None, ..., None]), detector, grey)
    agrees(judge([scratched]), detector, scratched)
    mixed = [grey, as_large_jpeg(scratched, tmp_path)]
    agrees(judge(detector.preprocess(mixed)), detector, mixed)


@pytest.mark.parametrize("dtype", ["uint16", "float64"])
def test_a_deep_detector_takes_its_own_type(dtype, tmp_path):
    *good, normal, scratched, _ = (as_twelve_bits(image).astype(dtype) for image in frames())
    detector = Detector.fit(good, **QUICK)
    judge, batch = exported(detector, tmp_path), np.stack([normal, scratched])[..., None]
    agrees(judge(batch), detector, batch)
    agrees(judge(detector.preprocess(batch)), detector, batch)
    if dtype == "float64":
        batch[1, 5, 5] = np.nan
        score, anomalous = judge(batch)
        assert np.isnan(score).tolist() == [False, True]
        assert anomalous[1]
    else:
        exif = Image.Exif()
        exif[0x0112] = 6
        Image.fromarray(np.rot90(normal)).save(tmp_path / "turned.png", exif=exif)
        assert np.array_equal(detector.preprocess(tmp_path / "turned.png")[0, ..., 0], normal)
        with pytest.raises(OneClassError, match="its pixels are uint8; give uint16"):
            detector.preprocess(frames()[0])


def test_a_format_1_detector_agrees_on_frames_and_on_reduced_jpegs(tmp_path, capsys):
    detector = Detector.load(ROOT / "tests/stored/detector-1.safetensors")
    judge, jpeg = exported(detector, tmp_path), as_large_jpeg(frames()[0], tmp_path)
    assert "decodes a large JPEG file at reduced size" in capsys.readouterr().out
    agrees(judge([whole := np.asarray(Image.open(jpeg))]), detector, whole)
    agrees(judge(detector.preprocess(jpeg)), detector, jpeg)


@pytest.mark.parametrize(
    ("levels", "dtype"),
    [
        (Levels(), "uint8"),
        (Levels(integer=(0, 4095)), "uint16"),
        (Levels(integer=(-1023, 1023)), "int16"),
        (Levels(integer=(0, 2**20 - 1)), "int32"),
        (Levels(real=(0, 1)), "float32"),
    ],
)
def test_a_type_that_was_not_recorded_follows_from_the_levels(levels, dtype):
    assert camera_type(None, levels) == dtype
