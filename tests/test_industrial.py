"""The layouts and protocols of industrial benchmarks, and what a run on them writes."""

import csv
import re

import numpy as np
import pytest
import scenes
from conftest import metrics_in, run, save_all
from PIL import Image

from oneclass import Detector, OneClassError
from oneclass.datasets.folder import MVTec
from oneclass.datasets.visa import VisA
from oneclass.detector import fitting
from oneclass.experiments import protocols
from oneclass.reporting import panels, pictures

# The training image, the normal and the anomalous test image, its masks, and files to leave alone.
LAYOUTS = {
    "AD": (
        "train/good/000.png test/good/000.png test/cut/000.png ground_truth/cut/000_mask.png",
        "license.txt",
    ),
    "LOCO": (
        "train/good/000.png test/good/000.png test/logical_anomalies/001.png "
        "ground_truth/logical_anomalies/001/000.png ground_truth/logical_anomalies/001/001.png",
        "validation/good/000.png defects_config.json",
    ),
    "AD 2": (
        "train/good/000_regular.png test_public/good/000_shift_1.png "
        "test_public/bad/000_regular.png test_public/ground_truth/bad/000_regular_mask.png",
        "validation/good/000_regular.png test_private/000_regular.png "
        "test_private_mixed/000_mixed.png",
    ),
    "3D-AD": (
        "train/good/rgb/000.png test/good/rgb/000.png test/hole/rgb/000.png test/hole/gt/000.png",
        "train/good/xyz/000.tiff test/good/xyz/000.tiff test/good/gt/000.png "
        "test/hole/xyz/000.tiff validation/good/rgb/000.png calibration/camera_parameters.json",
    ),
}
VISA = """object,split,label,image,mask\r
pcb1,train,normal,pcb1/Data/Images/Normal/0836.JPG,\r
pcb1,test,normal,pcb1/Data/Images/Normal/0001.JPG,\r
pcb1,test,anomaly,pcb1/Data/Images/Anomaly/000.JPG,pcb1/Data/Masks/Anomaly/000.png\r
pcb1,test,anomaly,pcb1/Data/Images/Anomaly/001.JPG,pcb1/Data/Masks/Anomaly/001.png\r
candle,train,normal,candle/Data/Images/Normal/0000.JPG,\r
"""
PATCHES = "method=patch_knn", "backbone=resnet18", "backbone.image_size=96"


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def listed(data):
    """The paths of the only task's images, and then of its first defect's masks."""
    data.setup("fit")
    (task,) = protocols.tasks(protocols.paired, data, None)
    images = [*task.train[task.target], *task.normal, *task.anomalous]
    return [image.path for image in (*images, *data.masks[task.anomalous[0]])]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("root", ["", "can"])
def test_each_of_mvtecs_layouts_is_read_as_it_comes(tmp_path, layout, root):
    used, others = map(str.split, LAYOUTS[layout])
    touch(tmp_path / "can", used + others)
    assert listed(MVTec(root=tmp_path / root)) == [str(tmp_path / "can" / name) for name in used]


@pytest.fixture
def visa(tmp_path):
    touch(tmp_path, ["split_csv/1cls.csv", *re.findall(r"pcb1/[\w/.]+", VISA)])
    (tmp_path / "split_csv/1cls.csv").write_text(VISA)
    return tmp_path


@pytest.mark.parametrize("root", ["", "pcb1"])
def test_visa_follows_its_split_file_for_the_objects_on_disk(visa, root):
    names = "Images/Normal/0836.JPG", "Images/Normal/0001.JPG", "Images/Anomaly/000.JPG"
    names += "Images/Anomaly/001.JPG", "Masks/Anomaly/000.png"
    assert listed(VisA(root=visa / root)) == [str(visa / "pcb1/Data" / name) for name in names]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("test,normal", "test,good", "Row 2 of .*1cls.csv"),
        ("image,mask", "path", "Row 1 of"),
        ("0836", "0837", "0837.JPG is missing"),
        ("pcb1/Data/Masks/Anomaly/001.png", "", "001.JPG has no mask"),
        ("pcb1,", "pcb9,", "holds no object"),
    ],
)
def test_a_wrong_split_file_is_named(visa, old, new, expected):
    (visa / "split_csv/1cls.csv").write_text(VISA.replace(old, new))
    with pytest.raises(OneClassError, match=expected):
        listed(VisA(root=visa))


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """The overrides for two categories. The last anomalous image of each has no visible defect."""
    top = tmp_path_factory.mktemp("parts")
    for name in ("flower", "temple"):
        root, new = top / name, scenes.frames(name, 7, seed=1)
        save_all(root / "train/good", good := scenes.frames(name, 6))
        save_all(root / "test/good", new[:3])
        save_all(root / "test/stain", [*map(scenes.marked, new[3:]), good[0]])
        save_all(root / "ground_truth/stain", [scenes.marked(new[0] * 0, colour="white")] * 5)
    return "dataset=mvtec", f"dataset.root={top}"


def rows_in(folder):
    return list(csv.DictReader((folder / "scores.csv").read_text().splitlines()))


def test_multi_class_fits_once_on_every_category_whichever_are_tested(train, parts, monkeypatch):
    fits, fit_model = [], fitting.fit_model
    monkeypatch.setattr(fitting, "fit_model", lambda *a: fits.append(a) or fit_model(*a))
    common = *parts, "protocol=multi_class", "method=ocnn", "trainer.max_steps=3"
    both = train(*common)
    assert len(fits) == 1
    keys = "train_images", "normal_images", "anomalous_images", "steps"
    counts = {t: [own[key] for key in keys] for t, own in metrics_in(both)["targets"].items()}
    assert counts == {"flower": [12, 3, 5, 3], "temple": [12, 3, 5, 3]}
    assert rows_in(train(*common, "targets=[temple]")) == rows_in(both)[8:]


def test_multi_class_saves_one_detector_for_all(train, parts):
    folder = train(*parts, "protocol=multi_class", "save_detectors=true")
    (path,), rows = folder.glob("detectors/*"), rows_in(folder)
    scores = Detector.load(path).score(f"{parts[1].split('=')[1]}/{row['image']}" for row in rows)
    assert scores == pytest.approx([float(row["score"]) for row in rows], abs=1e-3)
    train(*parts, "overwrite=true", folder=folder)
    assert not path.exists()


@pytest.mark.parametrize(
    "method", [PATCHES, ("method=auto", "backbone=resnet18", "backbone.image_size=96")]
)
def test_one_image_is_enough_to_find_a_stain(train, parts, method):
    folder = train(*parts, *method, "dataset.max_train=1", "targets=[flower]")
    assert metrics_in(folder)["targets"]["flower"]["train_images"] == 1
    scores = [float(row["score"]) for row in rows_in(folder)]
    assert np.median(scores[3:7]) > max(scores[:3])


@pytest.mark.parametrize("method", ["knn", "mahalanobis", "ocsvm", "svdd", "mpm", "bsvm"])
def test_the_shallow_methods_learn_from_one_image(train, method):
    found = metrics_in(train(f"method={method}", "dataset.max_train=1", "targets=[0]"))
    assert found["auroc"] > 0.7


def test_the_report_shows_the_worst_mistakes_with_heat_maps_and_masks(train, parts):
    folder = train(*parts, *PATCHES, "targets=[temple]")
    _, misses, alarms = (folder / "report.html").read_text().split("<h3>")
    ranked = sorted(rows_in(folder), key=lambda row: float(row["score"]))
    by_label = [[row["image"] for row in ranked if row["label"] == label] for label in "01"]
    assert re.findall(r"<br>(.*?)<", misses) == by_label[1]
    assert re.findall(r"<br>(.*?)<", alarms) == by_label[0][::-1]
    assert re.search(r"at or below 3 of 3 normal</b>\s*<br>temple/test/stain/004.png", misses)
    assert re.findall(r'alt="(.*?)"', misses) == ["image", "heat map", "mask"] * 5
    assert re.findall(r'alt="(.*?)"', alarms) == ["image", "heat map"] * 3
    *_, heat, mask = (pictures.from_data_uri(uri) for uri in re.findall(r'src="(.*?)"', misses))
    heat, mask = np.asarray(heat.convert("L")), np.asarray(mask)
    assert heat[mask].mean() > 1.5 * heat[~mask].mean()


def test_a_speck_stays_in_a_masks_panel():
    mask = np.zeros((256, 4096), bool)
    mask[100, 3001] = True
    size = panels.fitted(Image.new("L", (4096, 256)), 176).size
    assert np.asarray(panels.mask(mask, size)).any()


def test_maps_can_be_asked_for_afterwards_and_never_outlive_their_result(train, parts, capsys):
    folder = train(*parts, *PATCHES)
    before = (folder / "metrics.json").read_text()
    assert not (folder / "maps").exists()
    train(*parts, *PATCHES, "save_maps=true", folder=folder)
    assert (folder / "metrics.json").read_text() == before
    saved, rows = np.load(folder / "maps/flower.npz"), rows_in(folder)[:8]
    assert saved["image"].tolist() == [row["image"] for row in rows]
    peaks = saved["heatmap"].max((1, 2))  # of so few patches, the score is the worst one or two
    assert peaks == pytest.approx([float(row["score"]) for row in rows], rel=0.3)
    train(*parts, "save_maps=true", "overwrite=true", folder=folder)
    assert not list(folder.glob("maps/*"))
    assert "knn makes no heat maps" in capsys.readouterr().err


def test_compare_leaves_pixel_metrics_blank_for_a_method_without_maps(train, parts, capsys):
    folders = train(*parts, *PATCHES), train(*parts)
    capsys.readouterr()
    run("compare", "--metric", "auroc,aupro", *folders, "--metric", "pixel_ap", "--format", "csv")
    plain, patches = csv.DictReader(capsys.readouterr().out.splitlines())
    assert (plain["method"], plain["aupro"], plain["pixel_ap"]) == ("knn", "", "")
    for metric in ("auroc", "aupro", "pixel_ap"):
        assert float(patches[metric]) == pytest.approx(metrics_in(folders[0])[metric])
