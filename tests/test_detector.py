import csv
import json
import logging
import os
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
from conftest import run, run_apart, save_all
from hydra import compose, initialize
from PIL import Image, ImageDraw

from oneclass import Detector, OneClassError, bgr
from oneclass.commands.paths import sources_in
from oneclass.features import Extractor


def quick(images, method="knn", **options):
    return Detector.fit(images, method=method, backbone="pixels", **options)


@pytest.fixture(scope="module")
def parts(photo):
    """Frames of one scene from a camera that shakes a little."""
    rng = np.random.default_rng(0)
    corners = rng.permutation([(x, y) for x in range(8) for y in range(8)])[:36] * 2
    return [photo.crop((120 + x, 60 + y, 420 + x, 260 + y)) for x, y in corners.tolist()]


def scratched(image):
    image = image.copy()
    ImageDraw.Draw(image).line((270, 10, 295, 45), fill="black", width=5)  # near the border
    return image


@pytest.fixture(scope="module")
def model(parts, tmp_path_factory):
    """`oneclass fit` with no options."""
    folder = tmp_path_factory.mktemp("model")
    run("fit", save_all(folder / "prüfung [1], ok", parts[:24]), "-o", folder / "model.safetensors")
    return folder / "model.safetensors"


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_one_default_catches_a_scratch_and_another_kind_of_thing(model, parts, digits):
    detector = Detector.load(model)
    other = Image.fromarray(digits[0][0]).resize(parts[0].size)
    assert detector.predict([scratched(parts[30]), other]).all()
    assert detector.predict(parts[24:]).sum() <= 3
    heat = detector.heatmap(scratched(parts[30]))
    assert heat.shape == (200, 300)
    y, x = np.unravel_index(heat.argmax(), heat.shape)
    assert x > 255 and y < 60


def test_score_writes_rows_maps_and_a_page_and_spares_the_rest(
    model, parts, tmp_path, fails, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name, image in {
        "a/x.png": parts[30],
        "b/x.png": scratched(parts[31]),
        "=2+3 <i>.png": parts[32],
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(name)
    (tmp_path / "a/cut.png").write_bytes((tmp_path / "a/x.png").read_bytes()[:999])
    Image.new("F", (9, 9), float("nan")).save("a/nan.tif")
    (tmp_path / "a/Thumbs.db").touch()
    outputs = "--csv", "out.csv", "--heatmaps", "b/maps", "--report", "out.html"
    for _ in range(2):  # the second time, its own heat maps lie among the images
        assert "2 image(s) could not be read" in fails(
            run, "score", model, "a", "b", "=2+3 <i>.png", *outputs
        )
        rows = {row["image"]: row for row in rows_of(tmp_path / "out.csv")}
        assert list(rows) == ["a/cut.png", "a/nan.tif", "a/x.png", "b/x.png", "./=2+3 <i>.png"]
    for bad in (rows["a/cut.png"], rows["a/nan.tif"]):
        assert bad["error"] and bad["score"] == bad["anomalous"] == ""
    assert (rows["b/x.png"]["anomalous"], float(rows["b/x.png"]["p_value"])) == ("1", 1 / 25)
    assert float(rows["b/x.png"]["score"]) > 1  # not clipped
    assert [Image.open(path).size for path in (tmp_path / "b/maps").iterdir()] == [(300, 200)] * 3
    page = (tmp_path / "out.html").read_text()
    assert "<i>" not in page
    assert page.index("b/x.png") < page.index("a/x.png")


def test_mixed_sizes_score_the_same_in_any_batch(model, parts):
    detector = Detector.load(model)
    mixed = [part.resize((150 + 100 * i, 110 + 60 * i)) for i, part in enumerate(parts[24:28])]
    alone = [detector.score(image)[0] for image in mixed]
    assert detector.score(mixed) == pytest.approx(
        alone, abs=0.25 if detector.extractor.backbone.precision == "bfloat16" else 0.01
    )


def without_heavy_imports(*arguments, **variables):
    script = (
        "import sys; from oneclass.cli import main; main(sys.argv[1:]);"
        "heavy = {'pytorch_lightning', 'timm', 'torch._dynamo', 'sklearn', 'hydra', 'wandb'};"
        "assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()"
    )
    command = sys.executable, "-c", script, *arguments
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_scoring_needs_no_network_cache_or_lightning(model, parts, tmp_path):
    parts[30].save(tmp_path / "x.png")
    empty = {"HF_HOME": str(tmp_path / "hub"), "ONECLASS_CACHE_DIR": str(tmp_path / "cache")}
    output = without_heavy_imports("score", model, tmp_path / "x.png", HF_HUB_OFFLINE="1", **empty)
    assert "x.png" in output
    assert not (tmp_path / "cache").exists()


def test_the_default_fit_needs_no_lightning_either(parts, tmp_path):
    good = save_all(tmp_path / "good", parts[:5])
    assert "Saved" in without_heavy_imports("fit", good, "-o", tmp_path / "m.safetensors")


def test_help_imports_no_torch():
    done = run_apart("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "fit" in done.stdout
    assert "torch" not in done.stderr


def test_export_gives_scores_and_heat_maps_in_onnx_runtime(model, parts, tmp_path, caplog):
    import onnxruntime

    run("export", model, "-o", tmp_path / "model.onnx")
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    detector, images = (
        Detector.load(model, accelerator="cpu"),
        [parts[30], scratched(parts[31]), parts[32]],
    )
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    score, anomalous, heatmap = session.run(None, {"image": np.stack(images)})
    spread = float(detector.calibration.scores.std())
    assert score == pytest.approx(detector.score(images), abs=0.5 * spread, rel=0.03)
    assert anomalous.tolist() == detector.predict(images).tolist()
    ours = next(detector.inspect(images[1])).heatmap  # in int8, single cells differ
    assert np.corrcoef(heatmap[1].ravel(), ours.ravel())[0, 1] > 0.99
    assert heatmap[1].max() == pytest.approx(ours.max(), rel=0.1)
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(("method", "count"), [("knn", 19), ("mahalanobis", 39), ("ocnn", 79)])
def test_the_false_alarm_rate_holds_over_many_splits(digits, method, count):
    rates = []
    for seed in range(30):
        images = np.random.default_rng(seed).permutation(digits[seed % 10])
        detector = quick(images[:count], method, settings={"seed": seed, "trainer.max_steps": 5})
        rates.append(detector.predict(images[count:]).mean())
    assert 0.02 < np.mean(rates) < 0.075


def test_copies_do_not_fool_the_calibration(digits, tmp_path):
    originals = [Image.fromarray(digit).resize((64, 64)) for digit in digits[4][:40]]
    clean = quick(save_all(tmp_path / "originals", originals))
    save_all(tmp_path / "same pixels", originals, ".bmp")
    save_all(tmp_path / "saved again", originals, ".jpg")
    save_all(tmp_path / "smaller", [image.resize((48, 48)) for image in originals])
    padded = quick(tmp_path)
    assert len(padded.calibration.scores) == 40
    assert padded.threshold >= clean.threshold * 0.9
    assert quick([originals[0]] * 30).false_alarm_rate == 1  # one image vouches for no rate


def test_few_images_fit_and_say_which_rate_they_support(digits, capsys):
    detector = quick(digits[0][:9])
    assert detector.false_alarm_rate == 0.1
    assert len(detector.model.bank) == 9  # none was lost to the calibration
    assert "support a false-alarm rate of 10.0%, not 5%, which needs 19" in capsys.readouterr().err


def test_fit_names_the_stray_and_lists_the_least_typical_of_the_rest(digits, tmp_path, capsys):
    save_all(tmp_path / "good", [*digits[0][:17], digits[1][0], *digits[0][17:30]])
    run(
        "fit",
        tmp_path / "good",
        "-o",
        tmp_path / "m.safetensors",
        "--method",
        "knn",
        "--backbone",
        "pixels",
    )
    output, said = capsys.readouterr()
    assert "Set aside 1 image(s)" in said and "017.png" in said
    first = output.split("fit again:\n")[1].splitlines()[0]
    assert first.endswith(quick(tmp_path / "good").least_typical[0][0]) and "017.png" not in output


def test_a_grown_folder_computes_only_its_new_images(digits, tmp_path, monkeypatch):
    options = {
        "backbone": "resnet18",
        "settings": {"backbone.image_size": 64, "cache_dir": tmp_path / "cache"},
    }
    Detector.fit(save_all(tmp_path / "good", digits[0][:20]), **options)
    counts, original = [], Extractor.compute
    monkeypatch.setattr(
        Extractor, "compute", lambda s, d, o: counts.append(len(d)) or original(s, d, o)
    )
    grown = Detector.fit(save_all(tmp_path / "good", digits[0][:23]), **options)
    assert len(grown.calibration.scores) == 23
    assert 3 <= sum(counts) <= 6  # the new ones, and a few drawn on them


def test_labels_give_one_gaussian_each(digits, tree, tmp_path):
    detector = quick(
        np.r_[digits[0][:10], digits[1][:10]], "mahalanobis", labels=torch.arange(20) // 10
    )
    assert len(detector.model.inner.means) == 2
    run(
        "fit",
        tree,
        "--classes",
        "--method",
        "mahalanobis",
        "--backbone",
        "pixels",
        "-o",
        tmp_path / "m.safetensors",
    )
    assert len(Detector.load(tmp_path / "m.safetensors").model.inner.means) == 3


def test_twelve_bit_range_is_stored_and_a_dark_frame_fails(digits, tmp_path):
    frames = digits[0].astype(np.uint16) * 16
    quick(frames[:40], "svdd").save(tmp_path / "m.safetensors")
    detector = Detector.load(tmp_path / "m.safetensors")
    assert detector.extractor.levels.integer == (0, 4095)
    assert detector.predict([frames[0], frames[0] // 16]).tolist() == [False, True]


def test_the_callers_state_is_left_alone(digits, tmp_path):
    def state():
        root = logging.getLogger()
        generators = (
            random.getstate(),
            str(np.random.get_state()[1:3]),
            torch.get_rng_state().tolist(),
        )
        return (
            generators,
            root.level,
            list(root.handlers),
            dict(os.environ),
            torch.is_grad_enabled(),
        )

    with initialize(version_base="1.3"), torch.no_grad():
        before = state()
        settings = {"backbone.image_size": 40, "trainer.max_steps": 2}
        Detector.fit(
            digits[0][:8], method="ocsvm_plus", backbone="resnet18", settings=settings
        ).save(tmp_path / "m")
        Detector.load(tmp_path / "m").score(digits[0][0])
        assert state() == before
        assert compose(overrides=["+mine=1"]) == {"mine": 1}


def test_a_callers_autocast_changes_no_score(digits):
    def scores():
        settings = {"backbone.image_size": 56, "method.patch.bank_size": 50}
        detector = Detector.fit(digits[0][:12], settings=settings)
        return [*detector.calibration.scores, *detector.score(digits[1][:2])]

    with torch.autocast("cpu"):
        inside = scores()
    assert inside == scores()


def test_scoring_streams_in_constant_memory(digits):
    detector = quick(digits[0][:10])

    def peak(count):
        tracemalloc.start()
        assert (
            sum(1 for _ in detector.inspect(digits[0][i % 100].copy() for i in range(count)))
            == count
        )
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(1_000) < peak(100) + 100_000


@pytest.mark.parametrize("wrap", [iter, bgr, lambda camera: [camera]], ids=["plain", "bgr", "list"])
def test_a_generators_frame_gets_its_verdict_before_the_next_is_taken(wrap, digits, tmp_path):
    detector, frames, taken = quick(digits[0][:10]), digits[0][10:16], []
    paths = sorted(save_all(tmp_path, frames).iterdir())

    def camera():
        for item in (frames[0], Image.fromarray(frames[1]), paths[2], frames[3:, :, :, None]):
            taken.append(item)
            yield item

    seen = [(len(taken), verdict.score) for verdict in detector.inspect(wrap(camera()))]
    assert [count for count, _ in seen] == [1, 2, 3, 4, 4, 4]
    assert [score for _, score in seen] == pytest.approx(detector.score(frames), rel=1e-4)


def test_folders_and_lists_go_in_batches(digits, tmp_path):
    detector, sizes = quick(digits[0][:10]), []
    folder = save_all(tmp_path, digits[0][:6])
    detector.extractor.backbone.register_forward_pre_hook(lambda _, x: sizes.append(len(x[0])))
    for images in (folder, list(digits[0][:6]), sources_in(list(map(str, folder.iterdir())))):
        assert len(list(detector.inspect(images))) == 6
    assert sizes == [6, 6, 6]


def test_a_camera_may_reuse_its_buffer(digits):
    detector, frames = quick(digits[0][:10]), np.r_[digits[0][10:13], digits[1][:3]]

    def camera():
        buffer = np.empty((8, 8), np.uint8)
        for frame in frames:
            buffer[:] = frame
            yield buffer

    assert np.array_equal(detector.score(camera()), detector.score(frames))


def test_frames_of_two_products_before_a_fixed_camera_are_not_copies(digits):
    noise = np.random.default_rng(0).integers(0, 6, (2, 20, 8, 8), np.uint8)
    frames = np.stack([digits[0][0], digits[1][0]])[:, None] // 2 + noise
    assert len(quick(frames.reshape(40, 8, 8)).calibration.scores) == 40


def test_a_truncated_pil_image_spares_the_rest(parts, tmp_path):
    paths = sorted(save_all(tmp_path, parts[:7]).iterdir())
    paths[2].write_bytes(paths[2].read_bytes()[:999])
    detector = quick([Image.open(path) for path in paths])
    assert [error.name for error in detector.skipped] == ["image[2]"]
    outcomes = detector.inspect(Image.open(path) for path in paths)
    assert [isinstance(outcome, OneClassError) for outcome in outcomes] == [
        i == 2 for i in range(7)
    ]


def test_a_shell_glob_may_bring_litter(digits, tree, tmp_path):
    quick(digits[0][:5]).save(tmp_path / "m.safetensors")
    (tree / "empty").mkdir()
    for name in ("Thumbs.db", "notes.txt", "._a.png"):
        (tree / name).touch()
    run("score", tmp_path / "m.safetensors", *tree.iterdir(), "--csv", tmp_path / "out.csv")
    assert len(rows_of(tmp_path / "out.csv")) == 60


def test_fit_does_not_replace_a_networks_weights(tree, tmp_path, fails):
    path = tmp_path / "model.safetensors"
    safetensors.torch.save_file({"w": torch.ones(1)}, path)
    assert "so it stays" in fails(run, "fit", tree, "--weights", path, "-o", path)


def test_threads_may_share_a_detector(model, parts):
    detector = Detector.load(model)
    with ThreadPoolExecutor(3) as pool:
        together = np.concatenate(list(pool.map(detector.score, parts[24:30])))
    assert together.tolist() == [detector.score(part)[0] for part in parts[24:30]]


def rewritten(path, **changes):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() | changes
    return safetensors.torch.save(safetensors.torch.load_file(path), metadata)


DAMAGE = {
    "cut": (lambda path: path.read_bytes()[:-50], "damaged"),
    "empty": (lambda path: b"", "damaged"),
    "a flipped bit": (
        lambda path: path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1]),
        "checksum",
    ),
    "edited": (
        lambda path: rewritten(path, oneclass=json.dumps({"model": "os.system"})),
        "checksum",
    ),
    "newer": (lambda path: rewritten(path, format_version="3"), "Upgrade oneclass"),
    "foreign": (lambda path: safetensors.torch.save({"w": torch.ones(1)}), "no detector"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_detector_file_gets_a_clear_message(kind, digits, tree, tmp_path, fails):
    path, (damage, expected) = tmp_path / "m.safetensors", DAMAGE[kind]
    quick(digits[0][:5]).save(path)
    path.write_bytes(damage(path))
    message = fails(run, "score", path, tree)
    assert str(path) in message and expected in message


def test_bad_arguments_cost_nothing(digits, tree, tmp_path, fails):
    model, image = tmp_path / "m.safetensors", tree / "one/000.png"
    quick(digits[0][:5]).save(model)
    (rows := tmp_path / "scores.csv").write_text("earlier")
    before = model.read_bytes(), image.read_bytes()
    (tmp_path / "empty").mkdir()
    for arguments, expected in [
        (("fit", tmp_path / "nowhere", "-o", model), "nowhere"),
        (("fit", tmp_path / "empty", "-o", model), "no images"),
        (("fit", image, "-o", model, "--method", "ocnn"), "at least 5"),
        (("fit", tree, "-o", model, "--method", "autp"), "Did you mean 'auto'"),
        (("fit", tree, "-o", model, "--false-alarm-rate", "5"), "give 0.05"),
        (("fit", tree, "-o", model, "--set", "method.whole.rige=1"), "method.whole.ridge"),
        (("fit", tree, "-o", image), "so it stays"),
        (("score", model, tree, "--csv", image), "so it stays"),
        (("score", model, tmp_path / "nowhere", "--csv", rows), "no folder or image"),
        (("score", tree, model, "--csv", rows), "The detector comes first"),
        (("score", model, tree, "--heatmaps", tmp_path / "maps"), "no heat maps"),
        (("export", model, "-o", model), "so it stays"),
    ]:
        assert expected in fails(run, *arguments)
    assert (model.read_bytes(), image.read_bytes()) == before
    assert rows.read_text() == "earlier"
