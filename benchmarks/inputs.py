"""Inputs of any size in every dataset's layout, cut from scikit-learn's sample photographs."""

import struct
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

_random = np.random.default_rng(0)


@cache
def _photographs():
    return [Image.fromarray(image) for image in load_sample_images().images]


def picture(size, kind=0):
    left, top, width = _random.integers([0, 0, 120], [340, 200, 300]).tolist()
    box = left, top, left + width, top + width * 3 // 4
    return _photographs()[kind % 2].resize(size, Image.Resampling.BILINEAR, box)


def folder(path, count, size=(320, 240), kind=0):
    path.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        picture(size, kind).save(path / f"{index}.jpg", quality=90)
    return path


def video(path, frames, size=(640, 480)):
    import av

    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 25, width=size[0], height=size[1])
        for _ in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_image(picture(size))))
        container.mux(stream.encode())
    return path


def mask(path, size):
    """Write a mask that is white in its middle quarter."""
    image = Image.new("L", size)
    image.paste(255, (size[0] // 4, size[1] // 4, 3 * size[0] // 4, 3 * size[1] // 4))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def class_folders(root, classes, each, size=(160, 120)):
    for number in range(classes):
        folder(root / str(number), each, size, number)
    return root


def _labelled(count, size, mode):
    labels = np.arange(count) % 2
    return np.stack([picture((size, size), kind).convert(mode) for kind in labels]), labels


def mnist(root, count):
    for part in ("train", "t10k"):
        images, labels = _labelled(count // 2, 28, "L")
        header = struct.pack(">4I", 0x803, *images.shape)
        (root / f"{part}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        header = struct.pack(">2I", 0x801, len(labels))
        (root / f"{part}-labels-idx1-ubyte").write_bytes(header + labels.astype("u1").tobytes())


def smallnorb(root, count):
    for part in ("5x46789x9x18x6x2x96x96-training", "5x01235x9x18x6x2x96x96-testing"):
        images, labels = _labelled(count // 2, 96, "L")
        header = struct.pack("<6i", 0x1E3D4C55, 4, len(images), 2, 96, 96)
        (root / f"smallnorb-{part}-dat.mat").write_bytes(header + images.repeat(2, 0).tobytes())
        header = struct.pack("<5i", 0x1E3D4C54, 1, len(labels), 1, 1)
        (root / f"smallnorb-{part}-cat.mat").write_bytes(header + labels.astype("<i4").tobytes())


def cifar10(root, count):
    for name in (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"):
        images, labels = _labelled(count // 6, 32, "RGB")
        flat = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
        (root / f"{name}.bin").write_bytes(np.c_[labels.astype("u1"), flat].tobytes())


def abnormality1001(root, count):
    folder(root / "Airplane", count // 4, kind=1)
    (root / "Annotations").mkdir()
    box = "<xmin>9</xmin><ymin>9</ymin><xmax>200</xmax><ymax>200</ymax>"
    text = f"<annotation><object><name>aeroplane</name><bndbox>{box}</bndbox></object></annotation>"
    for path in folder(root / "JPEGImages", 3 * count // 4).iterdir():
        (root / "Annotations" / f"{path.stem}.xml").write_text(text)


def umdaa02(root, count):
    frames = class_folders(root / "Data", 2, count // 2).rglob("*.jpg")
    rows = (f"{path.relative_to(root)},9,9,100,100,1\n" for path in frames)
    (root / "AnnotatedAA02_TL_BR.csv").write_text("".join(rows))


def mvtec(root, count):
    folder(root / "train/good", count // 2)
    folder(root / "test/good", count // 4)
    for path in folder(root / "test/other", count // 4, kind=1).iterdir():
        mask(root / "ground_truth/other" / f"{path.stem}_mask.png", (320, 240))


def visa(root, count):
    rows = ["object,split,label,image,mask"]
    for kind, part in ((0, "train,normal"), (0, "test,normal"), (1, "test,anomaly")):
        images = folder(root / "candle" / part.replace(",", "_"), count // 3, kind=kind)
        rows += [f"candle,{part},{path.relative_to(root)}," for path in images.iterdir()]
    (root / "split_csv").mkdir()
    (root / "split_csv/1cls.csv").write_text("\n".join(rows))


def _two_classes(root, count):
    class_folders(root, 2, count // 2)


# By dataset: what writes about `count` images into a folder, and the first target.
LAYOUTS = {
    "folder": (_two_classes, "0"),
    "foundertype200": (_two_classes, "0"),
    "mnist": (mnist, "0"),
    "fashion_mnist": (mnist, "t_shirt"),
    "smallnorb": (smallnorb, "animal"),
    "cifar10": (cifar10, "airplane"),
    "abnormality1001": (abnormality1001, "airplane"),
    "umdaa02": (umdaa02, "0"),
    "mvtec": (mvtec, None),
    "visa": (visa, None),
}


def dataset(name, root: Path, count):
    """The overrides for one target of a dataset of about `count` images."""
    if name in LAYOUTS:
        write, target = LAYOUTS[name]
        root.mkdir(parents=True)
        write(root, count)
        return f"dataset={name}", f"dataset.root={root}", f"targets={target or 'null'}"
    target = {"digits": "0", "fonts": "DejaVuSans-Bold"}[name]  # these bring their own images
    return (
        f"dataset={name}",
        f"targets={target}",
        f"dataset.max_train={count // 10}",
        f"dataset.max_test={count // 40}",
    )
