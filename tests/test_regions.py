"""Regions, and the rows, pictures and pages that show them."""

import csv
import json
import re
import tracemalloc

import numpy as np
import pytest
from conftest import run, save_all
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw

from oneclass import Detector
from oneclass.detector import regions
from oneclass.detector.calibration import Calibration
from oneclass.reporting import image_files, pictures
from oneclass.reporting.histogram import Histogram

SPOT = 230, 30, 260, 60


@given(
    arrays(
        np.float32,
        array_shapes(min_dims=2, max_dims=2, max_side=9),
        elements=st.floats(-4, 4, width=32),
    ),
    st.floats(-5, 5),
    st.tuples(st.integers(1, 400), st.integers(1, 400)),
)
def test_any_heat_map_has_a_region_and_boxes_and_areas_match_the_mask(heatmap, threshold, size):
    found, coarse = regions.find(heatmap, threshold, size)
    mask = regions.enlarged(coarse, size)
    assert mask.shape == size[::-1]
    assert sum(region.area for region in found) == mask.sum() > 0
    assert [r.score for r in found] == sorted((r.score for r in found), reverse=True)
    for left, top, right, bottom in (region.box for region in found):
        inside = mask[top:bottom, left:right]
        assert all(edge.any() for edge in (inside[0], inside[-1], inside[:, 0], inside[:, -1]))


def test_boxes_hug_the_hot_parts_of_a_huge_image_that_is_warm_all_over():
    heatmap = np.full((20, 80), -1.0, np.float32)
    heatmap[5, 60], heatmap[15, 10] = 4, 3.8
    regions.find(heatmap, -2, (80, 20))  # its imports are not to be counted
    tracemalloc.start()
    found, _ = regions.find(heatmap, -2, (20_000, 5_000))
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [r.box for r in found] == [(15_000, 1_250, 15_250, 1_500), (2_500, 3_750, 2_750, 4_000)]
    assert most < 5e6


def test_only_the_peak_counts_where_nothing_passes_the_pixel_threshold():
    heatmap = np.zeros((10, 10), np.float32)
    heatmap[2, 7], heatmap[8, 1] = 1, 0.9
    assert [len(regions.find(heatmap, limit, (100, 100))[0]) for limit in (0.8, 5)] == [2, 1]


def test_the_pixel_threshold_follows_the_threshold():
    calibration = Calibration(np.arange(19.0), 0.05, peaks=np.arange(19.0)[::-1] / 10)
    assert calibration.pixel_threshold == pytest.approx(1.8)
    assert calibration.at_rate(0.5).pixel_threshold == pytest.approx(0.9)


def test_an_outline_follows_the_masks_edges():
    assert pictures.outline(np.array([[0, 1, 1]], bool)) == "M1 0H3M1 1H3M1 0V1M3 0V1"


def test_the_histogram_counts_every_score_on_its_side_of_the_threshold():
    histogram = Histogram(Calibration(np.arange(19.0), 0.05))
    histogram.add("normal", np.linspace(-50, 18, 20_000))
    histogram.add("anomalous", [18.001, 1e30])
    chart = histogram.chart()
    assert sum(map(len, histogram.bins.values())) < 200
    assert sum(bar["count"] for bar in chart["series"]["normal"]) == 20_000
    assert max(bar["x"] for bar in chart["series"]["normal"]) < chart["threshold_x"]
    assert chart["series"]["anomalous"][0]["x"] == chart["threshold_x"]


@pytest.fixture(scope="module")
def frames(photo):
    """Grey, so that any colour in a heat map is the heat map's."""
    grey = photo.convert("L")
    return [grey.crop((120 + x, 60 + y, 420 + x, 260 + y)) for x in range(4) for y in range(3)]


@pytest.fixture(scope="module")
def model(frames, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.safetensors"
    Detector.fit(frames, method="patch_knn", settings={"backbone.image_size": 112}).save(path)
    return path


@pytest.fixture
def folder(frames, tmp_path, monkeypatch):
    """A good frame, and one with a spot that is stored on its side with an EXIF turn."""
    monkeypatch.chdir(tmp_path)
    save_all(tmp_path / "in", [frames[5]])
    spotted, exif = frames[5].copy(), Image.Exif()
    ImageDraw.Draw(spotted).ellipse(SPOT, fill=0)
    exif[0x0112] = 6
    spotted.transpose(Image.Transpose.ROTATE_90).save("in/spot.png", exif=exif)
    return tmp_path / "in"


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_every_output_puts_the_region_on_the_defect(model, folder):
    pictures_ = "--heatmaps", "=maps", "--masks", "=maps", "--report", "out.html"
    run("score", model, folder, "--csv", "out.csv", "--json", "out.jsonl", *pictures_)
    good, bad = map(json.loads, (folder.parent / "out.jsonl").read_text().splitlines())
    assert (good["anomalous"], good["regions"], bad["anomalous"]) == (False, [], True)
    left, top, right, bottom = box = bad["regions"][0]["box"]
    assert left < 245 < right and top < 45 < bottom
    assert (right - left) * (bottom - top) < 300 * 200 / 8

    row = rows_of("out.csv")[1]
    assert list(row)[:5] == ["image", "score", "anomalous", "error", "p_value"]
    assert [int(row[side]) for side in ("left", "top", "right", "bottom")] == box
    assert (int(row["regions"]), row["mask"]) == (len(bad["regions"]), f"./{bad['mask']}")

    mask = np.asarray(Image.open(bad["mask"]))
    assert mask.shape == (200, 300)
    assert (mask == 255).sum() == sum(region["area"] for region in bad["regions"])
    assert not np.asarray(Image.open(good["mask"])).any()

    drawn = np.asarray(Image.open(bad["heatmap"])).astype(int)
    assert (drawn[..., 0] - drawn[..., 1] > 200).any()  # the outline
    assert drawn[45, 245].max() < 60  # the spot is still black
    assert len(re.findall("<path ", (folder.parent / "out.html").read_text())) == 1


def test_a_normal_image_shows_no_red_however_hot(model, folder):
    detector = Detector.load(model).with_threshold(value=1000)
    (verdict,) = detector.inspect(folder / "spot.png")
    assert verdict.heatmap.max() > detector.calibration.pixel_threshold
    assert verdict.regions == ()
    grey = Image.new("L", verdict.size, 128)
    drawn = np.asarray(pictures.overlay(grey, verdict, detector.calibration)).astype(int)
    assert 0 < (drawn[..., 0] - drawn[..., 1]).max() < 10


def test_no_later_run_takes_heat_maps_or_masks_for_input(model, folder):
    run("score", model, folder, "--heatmaps", folder, "--masks", folder / "masks")
    assert len(list(folder.rglob("*.png"))) == 6
    run("score", model, *folder.iterdir(), "--csv", "out.csv")
    assert len(rows_of("out.csv")) == len(Detector.load(model).score(folder)) == 2


def test_an_image_that_vanishes_after_scoring_costs_only_its_pictures(
    model, folder, fails, monkeypatch
):
    original = image_files.ImageFiles._write

    def write_late(self, outcome):
        (folder / "spot.png").unlink(missing_ok=True)
        return original(self, outcome)

    monkeypatch.setattr(image_files.ImageFiles, "_write", write_late)
    outputs = "--csv", "out.csv", "--heatmaps", "maps", "--report", "out.html"
    assert "2 picture(s) could not be written" in fails(run, "score", model, folder, *outputs)
    found = [(row["anomalous"], bool(row["heatmap"])) for row in rows_of("out.csv")]
    assert found == [("0", True), ("1", False)]
    assert "No picture of" in (folder.parent / "out.html").read_text()


def test_a_heat_map_that_cannot_be_written_costs_only_itself(model, folder, fails):
    run("score", model, folder, "--heatmaps", "maps")
    (blocked,) = (folder.parent / "maps").glob("000-*")
    blocked.unlink()
    blocked.mkdir()
    assert "1 picture(s)" in fails(
        run, "score", model, folder, "--heatmaps", "maps", "--csv", "out.csv"
    )
    assert [bool(row["heatmap"]) for row in rows_of("out.csv")] == [False, True]


def test_a_jpegs_heat_map_keeps_its_size(model, frames, tmp_path):
    run("score", model, save_all(tmp_path, frames[:1], ".jpg"), "--heatmaps", tmp_path)
    assert [Image.open(path).size for path in tmp_path.glob("*.png")] == [(300, 200)]
