"""Every method, backbone, reader and interface, on a small input and on ten times as much.

    python -m benchmarks.survey [interfaces] [options] [methods] [backbones] [readers] [scale]

"Outside" is the share of the larger run that is not unavoidable work. For an experiment that work
is its own clock for features, fitting and scoring. For `fit` and `score` it is the backbone's
forward pass over the images. Every run has a cold cache. `interfaces`, `options` and `scale` start
real commands. The other parts fork from a process that has done the imports, which the start-up
lines measure once.
"""

import contextlib
import io
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

from benchmarks import inputs, measure, serving
from oneclass import config

HEADER = ["small", "10x", "time ratio", "peak memory", "memory ratio", "outside"]


def line(name, small, large, unavoidable=None):
    outside = "" if unavoidable is None else f"{max(0, 1 - unavoidable / large.seconds):.0%}"
    times = (
        f"{small.seconds:.1f} s",
        f"{large.seconds:.1f} s",
        f"{large.seconds / small.seconds:.1f}x",
    )
    return [
        name,
        *times,
        f"{large.peak_gb:.2f} GB",
        f"{large.peak_gb / small.peak_gb:.2f}x",
        outside,
    ]


def _timed(work, arguments):
    start = time.perf_counter()
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as log,
    ):
        try:
            output = work(*arguments)
        except SystemExit:
            raise RuntimeError(log.getvalue()) from None
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return measure.Cost(time.perf_counter() - start, peak, output)


def forked(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_timed, work, arguments).result()


def _train(*overrides):
    from oneclass import cli

    with tempfile.TemporaryDirectory() as out:
        cli.main(
            ["train", "logger=none", *overrides, f"output_dir={out}", f"cache_dir={out}/cache"]
        )
        return sum(measure.metrics(out)["seconds"].values())


def _fit_and_score(method, images):
    from oneclass import Detector

    with tempfile.TemporaryDirectory() as out:
        settings = {"cache_dir": out, "trainer.max_steps": 10, "backbone.image_size": 64}
        Detector.fit(images, method=method, backbone="resnet18", settings=settings).save(f"{out}/m")
        Detector.load(f"{out}/m").score(images)


def _bare_forward(model):
    """Seconds for one image in a detector's backbone, in the best of a few full batches."""
    import torch

    from oneclass import Detector
    from oneclass.runtime import process

    process.prepare()
    detector = Detector.load(model)
    backbone, outputs = detector.extractor.backbone, detector.model.reads
    x = torch.rand(backbone.batch_size, 3, *backbone.spec.input_size, device=backbone.device)
    return min(timeit.repeat(lambda: backbone(x, outputs)["embedding"].cpu(), number=1)) / len(x)


def _onnx(model, exported, images):
    import onnxruntime

    from oneclass import Detector

    detector, session = Detector.load(model), onnxruntime.InferenceSession(exported)
    for path in images.iterdir():
        session.run(None, {"image": detector.preprocess(path)})


def _served(model, images):
    """Time the requests for a folder's images, without the server's start."""
    with (
        serving.server(model) as (port, server),
        contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection,
    ):
        start = time.perf_counter()
        statuses = {serving.post(connection, path.read_bytes())[0] for path in images.iterdir()}
        if statuses != {200}:
            sys.exit(f"The server answered with {statuses}.")
        return measure.Cost(time.perf_counter() - start, server.memory_info().rss / 1e9, "")


def experiments(name, small, large):
    costs = forked(_train, *small), forked(_train, *large)
    return line(name, *costs, costs[1].output)


def methods(scratch):
    """Ten steps where a method trains, on ResNet-18 at 64 pixels where it reads a backbone."""
    data = [inputs.dataset("folder", scratch / f"methods{n}", n) for n in (40, 400)]
    rows = []
    for method in config.choices("method"):
        common = (
            f"method={method}",
            "backbone=resnet18",
            "backbone.image_size=64",
            "trainer.max_steps=10",
        )
        rows.append(experiments(f"{method}: train", *(common + overrides for overrides in data)))
        costs = (forked(_fit_and_score, method, scratch / f"methods{n}/0") for n in (40, 400))
        rows.append(line(f"{method}: Python API", *costs))
    measure.show(["20 and 200 images a class", *HEADER], rows)


def backbones(scratch):
    import torch
    import torchvision

    # Timing needs no trained weights, and AlexNet's are the only ones not on the model hub.
    torch.save(torchvision.models.alexnet().state_dict(), scratch / "alexnet.pth")
    extra = {
        "alexnet": (f"backbone.weights={scratch}/alexnet.pth",),
        "timm": ("backbone.name=resnet50.a1_in1k",),
    }
    data = [inputs.dataset("folder", scratch / f"backbones{n}", n) for n in (12, 120)]
    rows = []
    for backbone in config.choices("backbone"):
        common = "method=knn", f"backbone={backbone}", *extra.get(backbone, ())
        rows.append(experiments(backbone, *(common + overrides for overrides in data)))
    measure.show(["7 and 72 images", *HEADER], rows)


def readers(scratch):
    rows = []
    for name in config.choices("dataset"):
        data = (inputs.dataset(name, scratch / f"{name}{n}", n) for n in (120, 1200))
        rows.append(
            experiments(
                name, *(("method=knn", "backbone=pixels", *overrides) for overrides in data)
            )
        )
    measure.show(["sets of 120 and 1,200 images", *HEADER], rows)


def interfaces(scratch):
    rows = []
    model, exported = scratch / "model.safetensors", scratch / "model.onnx"

    def forward(images):  # the view, and so the cost, is that of the last fit
        return images * forked(_bare_forward, model).output

    def both(name, sizes, arguments, images=None):
        small, large = (
            measure.oneclass(*arguments(n), cache=tempfile.mkdtemp(dir=scratch)) for n in sizes
        )
        rows.append(line(name, small, large, images and forward(images)))

    for kind, size, sizes in (("12 MP", (4000, 3000), (5, 50)), ("640×480", (640, 480), (20, 200))):
        at = {n: inputs.folder(scratch / f"{size[0]}-{n}", n, size) for n in sizes}.get
        label = f"{kind}, {sizes[0]} and {sizes[1]} images"
        both(f"fit: {label}", sizes, lambda n, at=at: ("fit", at(n), "-o", model), sizes[1])
        score = "score", model, "--csv", scratch / "scores.csv"
        both(f"score: {label}", sizes, lambda n, at=at, score=score: (*score, at(n)), sizes[1])
        pictures = *score, "--heatmaps", scratch / "maps", "--report", scratch / "page.html"
        both(
            f"score with maps and page: {label}",
            sizes,
            lambda n, at=at, all_=pictures: (*all_, at(n)),
            sizes[1],
        )
    export = measure.oneclass("export", model, "-o", exported)
    rows.append(
        line(
            f"ONNX Runtime: {label}",
            *(forked(_onnx, model, exported, at(n)) for n in sizes),
            forward(sizes[1]),
        )
    )
    sweep = "train", "-m", "method=knn", "backbone=pixels"
    both(
        "sweep with reports: 2 and 20 jobs",
        (2, 20),
        lambda n: (*sweep, f"seed=range({n})", f"output_dir={scratch}/sweep{n}"),
    )
    both("compare: 2 and 20 runs", (2, 20), lambda n: ("compare", scratch / f"sweep{n}"))
    measure.show(["", *HEADER], rows)

    def best(*arguments):
        return min(
            (measure.command(sys.executable, *arguments) for _ in range(3)), key=lambda c: c.seconds
        )

    tiny = "train", "method=knn", "backbone=pixels", "targets=0", "dataset.max_train=10"
    starts = {
        "import torch": best("-c", "import torch"),
        "oneclass --help": best("-m", "oneclass", "--help"),
        "score one image": best("-m", "oneclass", "score", model, at(20) / "0.jpg"),
        "train on 10 digits": best("-m", "oneclass", *tiny, f"output_dir={scratch}/tiny"),
        "export": export,
    }
    base = starts["import torch"].seconds
    rows = [
        [name, f"{c.seconds:.2f} s", f"{c.seconds / base:.2f}x", f"{c.peak_gb:.2f} GB"]
        for name, c in starts.items()
    ]
    measure.show(["start-up", "time", "against import torch", "peak memory"], rows)


def options(scratch):
    """Each way of fitting and of using the default detector, on 6 images and on 60."""
    model, sizes, rows = scratch / "options.safetensors", (6, 60), []

    def images(name, size=(640, 480), kind=0):
        return {n: inputs.folder(scratch / f"{name}{n}", n, size, kind) for n in sizes}

    def both(name, command, given, *flags):
        small, large = (
            measure.oneclass(*command, given[n], *flags, cache=tempfile.mkdtemp(dir=scratch))
            for n in sizes
        )
        rows.append(line(name, small, large)[:-1])

    good, bad, strips = images("good"), images("bad", kind=1), images("strips", (8192, 256))
    clips = {n: inputs.video(scratch / f"{n}.mp4", n) for n in sizes}
    fit, score = ("fit", "-o", model), ("score", model, "--csv", scratch / "options.csv")
    both("fit --detail fine", fit, good, "--detail", "fine")
    both("score, fine", score, good)
    both("fit, 8192×256", fit, strips)
    both("score, 8192×256", score, strips)
    both("fit --detail fast", fit, good, "--detail", "fast")
    both("score, fast", score, good)
    both("fit --defects", fit, good, "--defects", bad[6])
    both("fit --region", fit, good, "--region", inputs.mask(scratch / "region.png", (640, 480)))
    both("score, with a region", score, good)
    both("fit, video", fit, clips)
    both("fit", fit, good)
    both("score", score, good)
    both("score, video", score, clips)
    both("score --masks, all anomalous", score, bad, "--masks", scratch / "masks")
    page = "--bad", bad[6], "--report", scratch / "evaluation.html"
    both("evaluate --report", ("evaluate", model, "--good"), good, *page)
    rows.append(line("serve, one client", *(_served(model, good[n]) for n in sizes))[:-1])
    sets = {n: inputs.dataset("mvtec", scratch / f"masked{n}", 4 * n) for n in sizes}
    common = "method=patch_knn", "backbone.image_size=112"
    rows.append(experiments("train with pixel metrics", *(common + sets[n] for n in sizes))[:-1])
    measure.show(["6 and 60 images", *HEADER[:-1]], rows)


def scale(scratch):
    """The cheapest backbone, so that all else shows."""
    photos = sorted(inputs.folder(scratch / "photos", 20_000, (64, 48)).iterdir())

    def linked(count):
        for index in range(count):
            path = scratch / f"scale{count}" / str(index // 1000) / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(photos[index % len(photos)])
        return scratch / f"scale{count}"

    model, rows = scratch / "pixels.safetensors", []
    fit = "fit", "--method", "mahalanobis", "--backbone", "pixels", "-o", model
    score = "score", "--csv", scratch / "rows.csv", "--report", scratch / "page.html", model
    for arguments, count in ((fit, 2_000), (score, 10_000)):
        costs = (
            measure.oneclass(*arguments, linked(n), cache=scratch / f"cache{n}")
            for n in (count, 10 * count)
        )
        rows.append(line(f"{arguments[0]}: {count:,} and {10 * count:,} images", *costs))
    measure.show(["on pixels", *HEADER], rows)


def main(*chosen):
    os.environ["WANDB_MODE"] = "offline"
    multiprocessing.set_forkserver_preload(
        ["oneclass.experiments.run", "oneclass.experiments.sweep", "timm", "sklearn.svm"]
    )
    parts = interfaces, options, methods, backbones, readers, scale
    parts = {part.__name__: part for part in parts}
    with tempfile.TemporaryDirectory() as scratch:
        for name in chosen or parts:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
