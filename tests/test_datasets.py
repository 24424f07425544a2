import csv
import gzip
import hashlib
import http.server
import io
import os
import pickle
import shutil
import struct
import tarfile
import threading
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from conftest import metrics_in, save_all
from PIL import Image

from oneclass import OneClassError
from oneclass.datasets import arrays
from oneclass.datasets.abnormality import Abnormality1001
from oneclass.datasets.download import unpack
from oneclass.datasets.folder import Folder, FounderType200, MVTec
from oneclass.datasets.fonts import Fonts
from oneclass.datasets.umdaa import UMDAA02
from oneclass.experiments import protocols
from oneclass.images import decoding
from oneclass.images.levels import Levels


def ready(kind, **settings):
    data = kind(**settings)
    data.prepare_data()
    data.setup("fit")
    return data


def names(sources):
    return [source.name for source in sources]


def test_a_folder_is_split_80_20_by_seed(tree):
    zero, again, other = (ready(Folder, root=tree, seed=seed) for seed in (0, 0, 1))
    assert (len(zero.train("one")), len(zero.test("one"))) == (16, 4)
    assert not set(names(zero.train("one"))) & set(names(zero.test("one")))
    assert names(zero.test("one")) == names(again.test("one")) != names(other.test("one"))


def test_a_ready_split_is_kept_in_any_letter_case(tmp_path, digits):
    for part, count in (("Train/Good", 5), ("TEST/good", 3), ("TEST/scratch", 2), ("TEST/dent", 1)):
        save_all(tmp_path / part, digits[0][:count])
    for protocol in (protocols.one_vs_rest, protocols.paired):
        (task,) = protocol(ready(Folder, root=tmp_path), None)
        assert [len(part) for part in (task.train["Good"], task.normal, task.anomalous)] == [
            5,
            3,
            3,
        ]


def test_protocols_put_each_class_on_its_side(tree):
    def classes(sources):
        return {name.split("/")[0] for name in names(sources)}

    data = ready(Folder, root=tree)
    sides = {
        protocols.one_vs_rest: ({"one"}, {"two", "zero"}),
        protocols.leave_one_out: ({"two", "zero"}, {"one"}),
        protocols.novel_set: ({"one"}, {"zero"}),
    }
    for protocol, (normal, anomalous) in sides.items():
        (task,) = protocol(data, ["ONE"])
        assert set(task.train) == classes(task.normal) == normal
        assert classes(task.anomalous) == anomalous


def test_foundertype_halves_the_first_fonts_and_draws_50_of_each_other(tmp_path):
    for font in range(1, 13):
        (tmp_path / f"font{font}").mkdir()
        for character in range(120):
            (tmp_path / f"font{font}/{character}.png").touch()
    tasks = protocols.novel_set(ready(FounderType200, root=tmp_path), None)
    assert [task.target for task in tasks] == [f"font{n}" for n in range(1, 7)]
    assert {(len(t.train[t.target]), len(t.normal), len(t.anomalous)) for t in tasks} == {
        (60, 60, 300)
    }
    assert names(tasks[0].anomalous) == names(tasks[5].anomalous)
    assert {name.split("/")[0] for name in names(tasks[0].anomalous)} == {
        f"font{n}" for n in range(7, 13)
    }


def test_a_class_too_small_to_split_is_named(tree, digits):
    save_all(tree / "lonely", digits[5][:1])
    with pytest.raises(OneClassError, match="'lonely' has 1 image"):
        ready(Folder, root=tree).train("lonely")


def idx(array):
    return struct.pack(f">I{array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def mnist_files(digits):
    images, labels = (
        np.concatenate([d[:6] for d in digits]),
        np.repeat(np.arange(10, dtype="u1"), 6),
    )
    return dict(
        zip(
            arrays.MNIST.checksums,
            map(idx, (images, labels, images[::2], labels[::2])),
            strict=True,
        )
    )


@pytest.mark.parametrize(
    "form", ["packed", "unpacked", "unpacked under its old name", "torchvision's"]
)
def test_idx_files_are_read_as_they_lie_and_left_alone(tmp_path, mnist_files, digits, form):
    folder = tmp_path / "MNIST/raw" if form == "torchvision's" else tmp_path
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in mnist_files.items():
        name = name.removesuffix(".gz") if form == "unpacked" else name
        (folder / name).write_bytes(gzip.compress(data) if form == "packed" else data)
    before = sorted(tmp_path.rglob("*"))
    data = ready(arrays.MNIST, root=tmp_path)
    assert np.array_equal([image.array for image in data.train("7")], digits[7][:6])
    assert len(data.test("7")) == 3
    assert sorted(tmp_path.rglob("*")) == before


def test_the_real_mnist_has_its_known_counts(shared):
    data = ready(arrays.MNIST, root=shared / "mnist")
    assert (len(data.train("0")), len(data.test("1"))) == (5923, 1135)


def norb(array):
    magic = {"uint8": 0x1E3D4C55, "int32": 0x1E3D4C54}[array.dtype.name]
    sizes = (*array.shape, 1, 1)[: max(3, array.ndim)]
    return struct.pack(f"<{2 + len(sizes)}i", magic, array.ndim, *sizes) + array.tobytes()


@pytest.fixture
def norb_files(digits):
    views = np.kron(np.concatenate([d[:4] for d in digits[:5]]), np.ones((12, 12), "u1"))
    pairs, labels = np.stack([views, 255 - views], axis=1), np.repeat(np.arange(5, dtype="<i4"), 4)
    return dict(
        zip(arrays.SmallNORB.checksums, map(norb, (pairs, labels, pairs, labels)), strict=True)
    )


def test_small_norb_gives_the_middle_of_one_view_and_trains_capsnet(
    tmp_path, norb_files, digits, train
):
    for name, data in norb_files.items():
        (tmp_path / name).write_bytes(gzip.compress(data))
    first = ready(arrays.SmallNORB, root=tmp_path).train("human")[0]
    assert np.array_equal(first.array, np.kron(digits[1][0], np.ones((12, 12)))[16:80, 16:80])
    run = train(
        "method=capsnet",
        "dataset=smallnorb",
        f"dataset.root={tmp_path}",
        "targets=[car]",
        "trainer.max_steps=1",
    )
    assert metrics_in(run)["targets"]["car"]["anomalous_images"] == 4


DAMAGE = {
    "cut short": lambda data: data[:-5],
    "cut in the header": lambda data: data[:6],
    "cut archive": lambda data: gzip.compress(data)[:-30],
    "wrong magic": lambda data: b"<htm" + data[4:],
    "claims too much": lambda data: data[:8] + b"\x7f\x7f\x7f\x7f" + data[12:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", [arrays.MNIST, arrays.SmallNORB])
def test_a_damaged_binary_file_is_refused_by_name(tmp_path, mnist_files, norb_files, kind, damage):
    victim = next(iter(kind.checksums))
    for name, data in (mnist_files | norb_files).items():
        (tmp_path / name).write_bytes(DAMAGE[damage](data) if name == victim else data)
    with pytest.raises(OneClassError, match=f"{victim} is not a whole"):
        ready(kind, root=tmp_path)


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}/"
        running.shutdown()


def test_a_download_is_checked_before_it_is_kept(tmp_path, server, mnist_files, monkeypatch):
    monkeypatch.setenv("ONECLASS_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(arrays.MNIST, "url", server)
    with pytest.raises(OneClassError, match=r"Could not download.*dataset\.root"):
        ready(arrays.MNIST)
    for name, data in mnist_files.items():
        (tmp_path / "served" / name).write_bytes(data)
    with pytest.raises(OneClassError, match="wrong checksum"):
        ready(arrays.MNIST)
    assert not list((tmp_path / "data/mnist").glob("*.gz"))
    sums = {name: f"md5:{hashlib.md5(data).hexdigest()}" for name, data in mnist_files.items()}
    monkeypatch.setattr(arrays.MNIST, "checksums", sums)
    assert len(ready(arrays.MNIST).train("3")) == 6


def test_checksums_are_those_that_torchvision_lists():
    for ours in (arrays.MNIST, arrays.FashionMNIST):
        theirs = getattr(torchvision.datasets, ours.__name__)
        assert ours.checksums == {name: f"md5:{md5}" for name, md5 in theirs.resources}
        assert ours.url in theirs.mirrors
    cifar = torchvision.datasets.CIFAR10
    assert arrays.CIFAR10.checksums == {cifar.filename: f"md5:{cifar.tgz_md5}"}


@pytest.mark.parametrize("form", ["archive", "pickles", "binary"])
def test_cifar_is_read_in_each_form_that_it_comes_in(tmp_path, photo, form):
    pictures = np.stack([photo.crop((20 * i, 200, 20 * i + 32, 232)) for i in range(10)])
    flat = pictures.transpose(0, 3, 1, 2).reshape(10, -1)
    folder = tmp_path / ("cifar-10-batches-bin" if form == "binary" else "cifar-10-batches-py")
    folder.mkdir()
    for name in arrays.CIFAR10._batches:
        if form == "binary":
            (folder / f"{name}.bin").write_bytes(np.c_[np.arange(10, dtype="u1"), flat].tobytes())
        else:
            (folder / name).write_bytes(
                pickle.dumps({b"data": flat, b"labels": list(range(10))}, 2)
            )
    if form == "archive":
        with tarfile.open(tmp_path / "cifar-10-python.tar.gz", "w:gz") as archive:
            archive.add(folder, folder.name)
        shutil.rmtree(folder)
    data = ready(arrays.CIFAR10, root=tmp_path)
    assert len(data.train("cat")) == 5
    assert np.array_equal(data.test("cat")[0].array, pictures[3])


def test_a_cifar_pickle_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for name in arrays.CIFAR10._batches:
        (tmp_path / name).write_bytes(pickle.dumps(Payload()))
    with pytest.raises(OneClassError, match="asks to run"):
        ready(arrays.CIFAR10, root=tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.fixture(scope="module")
def abnormality(shared, tmp_path_factory):
    """The real layout. Upside-down VOC photographs stand in for the abnormal objects."""
    root = tmp_path_factory.mktemp("abnormality")
    unpack(shared / "voc.tar.gz", root)
    photographs = iter(sorted((root / "voc/JPEGImages").iterdir()))
    for name in ("Aeroplane", "Boat", "CAR", "chair", "Motorcycle", "Sofa"):
        turned = [Image.open(next(photographs)).rotate(180) for _ in range(3)]
        save_all(root / "Abnormal_Object_Dataset" / name, turned, ".jpg")
    return root


def test_abnormality_is_balanced_and_no_photograph_is_on_both_sides(abnormality):
    tasks = protocols.paired(ready(Abnormality1001, root=abnormality), None)
    assert len(tasks) == 6
    for task in tasks:
        assert len(task.normal) == len(task.anomalous) > 0
        assert not {crop.path for crop in task.normal} & {
            crop.path for crop in task.train[task.target]
        }
    left, top, right, bottom = tasks[0].normal[0].box
    assert decoding.picture(tasks[0].normal[0], Levels(), 9).size == (right - left, bottom - top)


def test_the_papers_command_runs_its_six_classes(abnormality, tmp_path, train, capsys):
    torch.save(torchvision.models.alexnet().state_dict(), tmp_path / "alexnet.pth")
    run = train(
        *("method=occnn", "backbone=alexnet", "dataset=abnormality1001"),
        *(f"backbone.weights={tmp_path}/alexnet.pth", f"dataset.root={abnormality}"),
    )
    targets = metrics_in(run)["targets"]
    assert list(targets) == ["airplane", "boat", "car", "chair", "motorbike", "sofa"]
    fully_connected = 9217 * 4096 + 2 * 4097 * 4096 + 4097 * 2
    assert {(t["steps"], t["trainable_parameters"]) for t in targets.values()} == {
        (5, fully_connected)
    }
    from oneclass.reporting import compare

    assert "(published 0.8264)" in compare.table([run]).render("text")


def test_without_the_data_it_says_where_to_get_it_before_loading_weights(train, fails):
    message = fails(
        train,
        "method=occnn",
        "backbone=alexnet",
        "dataset=abnormality1001",
        "backbone.weights=none.pth",
    )
    assert "paul.rutgers.edu" in message
    assert "Abnormal_Object_Dataset/<class>" in message


def test_a_malformed_voc_annotation_is_named(tmp_path):
    for folder in ("Car", "JPEGImages", "Annotations"):
        (tmp_path / folder).mkdir()
    (tmp_path / "Annotations/7.xml").write_text(
        "<annotation><object><name>car</name></object></annotation>"
    )
    with pytest.raises(OneClassError, match=r"7\.xml is not a VOC annotation"):
        ready(Abnormality1001, root=tmp_path)


@pytest.fixture
def faces(tmp_path, digits):
    """Three users with 12 frames each, of which 10 hold a usable face."""
    rows = []
    for user in range(3):
        save_all(tmp_path / f"Data/user{user}/session/1", digits[user][:12], ".jpg")
        boxes = [(-1, -1, -1, -1, 1), (1, 2, 7, 8, 3), *[(1, 2, 7, 8, 1)] * 10]
        rows += [[f"./Data/user{user}/session/1/{i:03}.jpg", *box] for i, box in enumerate(boxes)]
    return tmp_path, rows


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


SAVED = {
    "clean": lambda rows: as_csv(rows).encode(),
    "semicolons and a mark": lambda rows: as_csv(rows, delimiter=";").encode("utf-8-sig"),
    "excel's unicode text": lambda rows: as_csv(rows, delimiter="\t").encode("utf-16"),
    "title and header": lambda rows: as_csv(
        [["Gesichter, geprüft"], [], ["path", *"abcde"], *rows]
    ).encode("cp1252"),
    "empty rows": lambda rows: as_csv([[""] * 6, *rows[:5], [], [""] * 6, *rows[5:], []]).encode(),
    "quoted, from a Mac": lambda rows: as_csv(
        rows, quoting=csv.QUOTE_ALL, lineterminator="\r"
    ).encode(),
    "backslashes, reversed": lambda rows: as_csv(rows[::-1]).replace("/", "\\").upper().encode(),
    "decimal commas": lambda rows: as_csv(
        [[r[0], *(f"{n},0" for n in r[1:])] for r in rows], delimiter=";"
    ).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_umdaa_reads_its_table_as_people_save_it(faces, form):
    root, rows = faces
    (root / "AnnotatedAA02_TL_BR.csv").write_bytes(SAVED[form](rows))
    task = protocols.one_vs_rest(ready(UMDAA02, root=root), None)[0]
    own = task.train["user0"] + task.normal
    assert (len(task.train["user0"]), len(task.normal), len(task.anomalous)) == (8, 2, 4)
    assert sorted(names(own)) == [f"user0/session/1/{i:03}.jpg" for i in range(2, 12)]
    assert {face.box for face in own} == {(1, 2, 7, 8)}


@pytest.mark.parametrize(
    "row",
    [
        ["./Data/user0/session/1/003.jpg", 1, "x", 7, 8, 1],
        ["a.jpg", 1, 2],
        ["gone.jpg", 1, 2, 7, 8, 1],
    ],
)
def test_a_malformed_umdaa_row_is_named_by_its_line(faces, row):
    root, rows = faces
    (root / "AnnotatedAA02_TL_BR.csv").write_text(as_csv([*rows[:4], row, *rows[4:]]))
    with pytest.raises(OneClassError, match=r"TL_BR\.csv, line 5"):
        ready(UMDAA02, root=root)


@pytest.mark.parametrize("ending", [" (1).csv", ".csv.txt", " - Copy.CSV"])
def test_umdaa_finds_its_table_under_another_name(faces, ending):
    root, rows = faces
    (root / f"AnnotatedAA02_TL_BR{ending}").write_text(as_csv(rows))
    assert {face.box for face in ready(UMDAA02, root=root).train("user0")} == {(1, 2, 7, 8)}


@pytest.mark.parametrize("name", ["AnnotatedAA02_TL_BR.xlsx", "boxes.csv"])
def test_umdaa_does_not_pass_over_what_may_be_its_table(faces, name):
    root, rows = faces
    (root / name).write_text(as_csv(rows))
    with pytest.raises(OneClassError, match=name):
        ready(UMDAA02, root=root)


def test_umdaa_takes_faces_already_cut_out(tree):
    assert len(ready(UMDAA02, root=tree).train("one")) == 16


def test_a_glyph_that_a_font_lacks_is_left_out(tmp_path):
    shutil.copy(
        Path(str(files("matplotlib"))) / "mpl-data/fonts/ttf/DejaVuSans.ttf", tmp_path / "A.TTF"
    )
    split = ready(Fonts, root=tmp_path, characters="ab 漢字cd").split("A")
    glyphs = [*split.train, *split.test]
    assert sorted(glyph.character for glyph in glyphs) == list("abcd")
    assert len({decoding.picture(glyph, Levels(), 9).tobytes() for glyph in glyphs}) == 4


def test_the_novelty_task_runs_on_the_shipped_fonts(train):
    found = metrics_in(train("dataset=fonts", "dataset.max_train=30", "dataset.max_test=6"))
    assert found["run"]["protocol"] == "novel_set"
    assert {target["anomalous_images"] for target in found["targets"].values()} == {
        6 * len(found["targets"])
    }
    assert found["auroc"] > 0.55


def test_mvtec_gives_pixel_auroc_from_its_masks(shared, tmp_path, train):
    unpack(shared / "bottle.tar.gz", tmp_path)
    subset = "dataset.max_train=16", "dataset.max_test=8"
    found = metrics_in(
        train(
            "method=auto",
            "backbone=dinov2_small",
            "dataset=mvtec",
            f"dataset.root={tmp_path}",
            *subset,
        )
    )
    assert found["targets"]["bottle"]["auroc"] > 0.95
    assert found["pixel_auroc"] > 0.95
    assert found["aupro"] > 0.8
    assert found["pixel_ap"] > 0.5


def mvtec_masks(root, images, masks):
    names = [f"test/bad/{name}" for name in images] + [f"ground_truth/bad/{name}" for name in masks]
    for name in ("train/good/0.png", "test/good/0.png", *names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    data = ready(MVTec, root=root)
    folder = root / "ground_truth/bad"
    return [
        [Path(mask.path).relative_to(folder).as_posix() for mask in data.masks[image]]
        for image in data.abnormal(root.name)
    ]


@pytest.mark.parametrize(
    "pairs",
    [
        {"a.v1.JPG": ["A.v1_mask.png"], "b.png": ["b.png"]},
        {"monday/0.png": ["monday/0_mask.png"], "tuesday/0.png": ["tuesday/0_mask.png"]},
        {"000.png": ["000/000.png", "000/001.png"], "001.png": ["001/000.png"]},
        {"monday/0.png": ["0_mask.png"], "tuesday/1.png": ["1_mask.png"]},
    ],
)
def test_each_image_gets_its_own_masks(tmp_path, pairs):
    masks = [mask for own in pairs.values() for mask in own]
    assert mvtec_masks(tmp_path, pairs, masks) == list(pairs.values())


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["a/0.png", "b/0.png"], ["0_mask.png"]),
        (["000.png", "001.png"], ["001/000.png"]),
        (["0.jpg", "0.png"], ["0_mask.png"]),
    ],
)
def test_no_image_takes_anothers_mask(tmp_path, images, masks):
    with pytest.raises(OneClassError, match=f"{images[0]} .* mask"):
        mvtec_masks(tmp_path, images, masks)


def test_an_archive_writes_nothing_outside_its_folder(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../outside"))
    with pytest.raises(OneClassError, match="outside its folder"):
        unpack(tmp_path / "a.tar", tmp_path / "inside")
    assert not (tmp_path / "outside").exists()
