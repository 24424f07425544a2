"""Video files: their frames and times, their damage, and a threshold that survives them."""

import csv
import json
import sys

import av
import numpy as np
import pytest
from conftest import run, save_all
from PIL import Image
from scenes import fit, frames, marked

from oneclass import Detector
from oneclass.detector import footage, request
from oneclass.detector.verdict import record
from oneclass.images import video

NEW = frames("temple", 30, seed=1)
BT_709 = 1
LOSSLESS = {"codec": "ffv1", "pixel_format": "bgr0"}


def film(path, images, codec="libx264", pixel_format="yuv420p", prepare=None, **options):
    """Write a video of 10 frames a second, with a key frame in every ten."""
    grey = "gray16le" if images[0].dtype == np.uint16 else "gray"
    with av.open(path, "w", options=options) as container:
        quality = {"crf": "15"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate=10, options={"g": "10"} | quality)
        context = stream.codec_context
        context.height, context.width = images[0].shape[:2]
        context.pix_fmt, context.thread_count = pixel_format, 1
        if prepare:
            prepare(stream)
        for image in images:
            frame = av.VideoFrame.from_ndarray(image, "rgb24" if image.ndim == 3 else grey)
            if context.colorspace == BT_709:
                frame = frame.reformat(format=pixel_format, dst_colorspace="ITU709")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def quick(images, *labels, method="knn", **options):
    return Detector.fit(images, *labels, method=method, backbone="pixels", **options)


def enlarged(digit):
    return np.asarray(Image.fromarray(digit).resize((48, 48))) // 2 + 60


def noisy(image, rng):
    return (image * rng.uniform(0.98, 1.02) + rng.normal(0, 1.5, image.shape)).astype(np.uint8)


def test_each_row_names_its_frame_and_time(tmp_path):
    clip = film(tmp_path / "Line 1.MKV", [*NEW[:3], marked(NEW[3]), NEW[4]], **LOSSLESS)
    detector = fit(frames("temple", 12))
    detector.save(model := tmp_path / "m.safetensors")
    outputs = "--csv", tmp_path / "o.csv", "--json", tmp_path / "o.jsonl", "--heatmaps", tmp_path
    run("score", model, clip, *outputs, "--report", tmp_path / "o.html")
    lines = list(map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines()))
    expected = [(f"{clip}#{index}", index, index / 10) for index in range(5)]
    assert [(line["image"], line["frame"], line["time"]) for line in lines] == expected
    rows = csv.DictReader((tmp_path / "o.csv").read_text().splitlines())
    assert [(row["image"], int(row["frame"]), float(row["time"])) for row in rows] == expected
    scores = detector.score([*NEW[:3], marked(NEW[3]), NEW[4]])
    assert [line["score"] for line in lines] == pytest.approx(scores, abs=0.01)
    assert lines[3]["anomalous"] and "Line_1-000003-" in lines[3]["heatmap"]
    assert "at 0.30 s" in (tmp_path / "o.html").read_text()


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        *((suffix, "libx264") for suffix in (".mp4", ".mkv", ".avi", ".ts", ".h264")),
        *((".avi", "mpeg4"), (".webm", "libvpx-vp9"), (".mpg", "mpeg2video")),
    ],
)
def test_a_frame_that_is_no_longer_kept_is_decoded_again(suffix, codec, tmp_path, monkeypatch):
    path = str(film(tmp_path / f"clip{suffix}", NEW, codec))
    found, pixels = zip(*((frame, frame.pixels()) for frame in video.frames(path)), strict=True)
    assert [frame.time for frame in found] == pytest.approx(np.arange(30) / 10, abs=0.002)
    monkeypatch.setattr(video, "_KEPT_PIXELS", 1)
    found = list(video.frames(path))
    assert len(video._READER._kept) == 1
    for index in np.random.default_rng(0).permutation(30):
        assert np.array_equal(found[index].pixels(), pixels[index])
    film(path, NEW[::-1], codec)
    with pytest.raises(ValueError, match="has changed"):
        found[0].pixels()


def test_frames_come_upright_at_their_depth_and_in_their_colours(tmp_path):
    def first(*arguments, **options):
        return next(video.frames(str(film(tmp_path / "a.mov", *arguments, **options)))).pixels()

    def turned(stream):
        stream.set_display_rotation(-90)

    assert np.array_equal(first([NEW[0][:40]], "png", "rgb24", turned), np.rot90(NEW[0][:40], -1))
    counts = NEW[0][..., 0].astype(np.uint16) + 29_500
    assert np.array_equal(first([counts], "png", "gray16be"), counts)

    def high_definition(stream):
        stream.codec_context.colorspace = BT_709

    red = np.full((32, 32, 3), (200, 40, 40), np.uint8)
    for options in ({}, {"prepare": high_definition}, {"pixel_format": "yuvj420p"}):
        assert first([red], **options)[9, 9].tolist() == pytest.approx([200, 40, 40], abs=4)


def test_damage_costs_only_the_frames_that_it_spoils(tmp_path):
    detector, clip = quick(NEW[:9]), film(tmp_path / "clip.mp4", NEW)
    whole, content = detector.score(clip), bytearray(clip.read_bytes())
    with av.open(clip) as container:
        packet = list(container.demux())[14]
    content[packet.pos + 12 : packet.pos + packet.size] = bytes(packet.size - 12)
    clip.write_bytes(content)
    rows = list(map(record, detector.inspect(clip)))
    assert [row["frame"] for row in rows] == list(range(30))
    assert any("damaged" in (row["error"] or "") for row in rows)
    assert not any(row["error"] for row in rows[:8] + rows[20:])
    assert all(row["error"] or row["score"] == whole[row["frame"]] for row in rows)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_video_that_breaks_off_is_an_error(suffix, tmp_path):
    options = {"movflags": "faststart"} if suffix == ".mp4" else {}
    clip = film(tmp_path / f"clip{suffix}", NEW, **options)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    rows = list(map(record, quick(NEW[:9]).inspect(clip)))
    assert rows[0]["error"] is None and "breaks off" in rows[-1]["error"]


def test_what_is_no_video_is_named_and_opens_no_other_file(tmp_path, monkeypatch):
    detector, clip = quick(NEW[:9]), film(tmp_path / "clip.mp4", NEW[:2])
    for content in ("", "litter", "ffconcat version 1.0\nfile clip.mp4\n"):
        (tmp_path / "other.mp4").write_text(content)
        error, *verdicts = detector.inspect([tmp_path / "other.mp4", clip])
        assert "other.mp4: not a readable video" in str(error) and len(verdicts) == 2
    monkeypatch.setitem(sys.modules, "av", None)
    assert "pip install av" in str(next(detector.inspect(clip)))


def test_a_folder_gives_its_videos_unless_it_holds_images(tmp_path, capsys):
    detector = quick(NEW[:9])
    film(tmp_path / "clip.mp4", NEW[:4])
    assert len(detector.score(tmp_path)) == 4
    assert len(detector.score(save_all(tmp_path, NEW[:2]))) == 2
    assert "clip.mp4. Name a video to use it" in capsys.readouterr().err


def test_fit_takes_one_frame_of_a_part_that_stands_still(digits, tmp_path, capsys, monkeypatch):
    rng, parts = np.random.default_rng(0), list(map(enlarged, digits[0][:20]))
    clip = film(
        tmp_path / "clip.mkv", [noisy(x, rng) for x in parts for _ in range(6)], "ffv1", "gray"
    )
    run("fit", clip, "-o", tmp_path / "m.safetensors", "--method", "knn", "--backbone", "pixels")
    assert "20 of 120 frames differ; using 20." in capsys.readouterr().err
    monkeypatch.setattr(footage, "_MOST_FRAMES", 10)
    detector = quick(clip)
    names = [name for name, _ in detector.least_typical] + [x.name for x in detector.set_aside]
    taken = sorted(int(name.rpartition("#")[2]) // 6 for name in names)
    assert taken == [0, 2, 4, 6, 8, 11, 13, 15, 17, 19]


def test_a_video_takes_one_label(digits, tmp_path):
    clips = [film(tmp_path / f"{d}.mp4", list(map(enlarged, digits[d][:9]))) for d in (0, 1)]
    verdicts = quick(clips, ["o", "i"]).inspect([enlarged(digits[d][20]) for d in (1, 0)])
    assert [verdict.label for verdict in verdicts] == ["i", "o"]


def approaching(part, rng):
    """Frames of a part that grows, so that they are no copies by a flip or a shift."""
    image = Image.fromarray(enlarged(part))
    views = (image.resize((48, 48), box=(cut, cut, 48 - cut, 48 - cut)) for cut in (0, 1.5, 3))
    return [noisy(np.asarray(view), rng) for view in views]


@pytest.mark.parametrize("clips", [1, 25], ids=["one video", "a video of each part"])
def test_the_rate_holds_where_each_part_fills_several_frames(clips, digits, tmp_path):
    flagged, stated = [], []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        shots = np.concatenate(
            [approaching(part, rng) for part in rng.permutation(digits[seed])[:85]]
        )
        for number, own in enumerate(np.split(shots[:75], clips)):
            film(tmp_path / f"{number}.mkv", own, "ffv1", "gray")
        detector = quick(tmp_path)
        flagged.append(detector.predict(shots[75:]).mean())
        stated.append(detector.false_alarm_rate)
    assert np.mean(stated) < 0.06
    assert 0.01 < np.mean(flagged) < 0.09


def test_a_web_that_slides_past_counts_by_its_length(photo, tmp_path):
    grey = np.asarray(photo.convert("L"))
    web = np.concatenate([grey[top : top + 56, 150:430] for top in range(100, 300, 56)], 1)
    sliding = [web[:, left : left + 56] for left in range(0, web.shape[1] - 56, 14)]
    detector = fit(film(tmp_path / "web.mkv", sliding[:57], "ffv1", "gray"))
    assert 6 <= len(detector.calibration.scores) <= 15  # 15 frames' worth of web has passed


def test_parts_that_turn_count_once_each(photo, tmp_path):
    corners = [(left, top) for left in (100, 200, 300, 400) for top in (200, 300)]
    parts = [photo.crop((x, y, x + 100, y + 100)) for x, y in corners]
    turned = (x.rotate(angle, Image.Resampling.BICUBIC) for x in parts for angle in range(0, 30, 6))
    clip = film(tmp_path / "clip.mp4", [np.asarray(x)[15:85, 15:85] for x in turned])
    assert 7 <= len(fit(clip).calibration.scores) <= 9


def test_evaluate_knows_a_video_by_its_file_and_folder(tmp_path):
    for kind, images in {"good": NEW[9:12], "dent": NEW[12:14], "spot": NEW[14:18]}.items():
        (tmp_path / kind).mkdir()
        film(tmp_path / kind / "clip.mp4", images)
    found = quick(NEW[:9]).evaluate(tmp_path / "good", tmp_path)
    assert (found.good, found.bad) == (3, 6)
    assert {kind: share.total for kind, share in found.defects.items()} == {"dent": 2, "spot": 4}


@pytest.mark.parametrize("kind", ["accept", "defects"])
def test_a_video_that_is_singled_out_leaves_the_good_ones_whole(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(footage, "_MOST_FRAMES", 8)  # so that the two lists take other frames
    good, odd = film(tmp_path / "a.mp4", NEW[:12]), film(tmp_path / "b.mp4", NEW[12:])
    further = {"accept": None, "defects": None} | {kind: odd}
    given = request.examples(tmp_path, None, region=None, **further)
    assert {frame.frame.video.path for frame in given.good} == {str(good)}
