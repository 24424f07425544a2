import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import save_all
from PIL import Image

from oneclass import Detector, backbones
from oneclass.features import Extractor, disk_array
from oneclass.features.cache import FeatureCache
from oneclass.images.levels import Levels
from oneclass.images.sources import as_sources


@pytest.fixture
def computed(monkeypatch):
    """How many images have gone through a backbone."""
    counts, original = [], Extractor.compute
    monkeypatch.setattr(
        Extractor, "compute", lambda s, d, o: counts.append(len(d)) or original(s, d, o)
    )
    return counts


@pytest.fixture
def get(tmp_path, digits):
    save_all(tmp_path / "images", digits[0][:40])

    def get(size=32, max_gb=1, part=slice(None), backbone=None, outputs=("trunk",)):
        backbone = backbone or backbones.pretrained("resnet18.a1_in1k", image_size=size)
        cache, sources = (
            FeatureCache(tmp_path / "cache", max_gb),
            list(as_sources(tmp_path / "images")),
        )
        found = cache.get(Extractor(backbone, Levels()), sources[part], outputs)
        cache.trim()
        return found.features[outputs[0]]

    return get


def entries(tmp_path):
    return sorted((tmp_path / "cache").glob("*/*/*/*"))


def test_only_missing_images_are_computed_and_to_the_same_bits(get, computed, tmp_path):
    few = get(part=slice(3, 30, 9))
    assert sum(computed) == 3
    everything = get()
    assert sum(computed) == 40
    assert torch.equal(get(outputs=["embedding"]), everything)
    assert sum(computed) == 40
    for entry in entries(tmp_path):
        entry.unlink()
    assert torch.equal(get()[3:30:9], few)


def test_an_edited_image_is_computed_again_even_with_its_old_date(get, computed, tmp_path, digits):
    before, path = get(), tmp_path / "images/005.png"
    status = path.stat()
    Image.fromarray(digits[1][0]).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (get() != before).any(1).nonzero().flatten().tolist() == [5]
    assert sum(computed) == 41


def test_other_weights_preprocessing_and_precision_miss(get, computed, tmp_path):
    first, plain = slice(2), backbones.pretrained("resnet18.a1_in1k", image_size=32)
    state = {name: value.clone() for name, value in plain.network.state_dict().items()}
    results = [get(part=first), get(part=first, size=48)]
    results.append(get(part=first, backbone=plain.placed(torch.device("cpu"), "bfloat16")))
    for factor in (2, 3):  # under one file name
        state["conv1.weight"] *= factor
        torch.save(state, tmp_path / "w.pt")
        results.append(
            get(part=first, backbone=backbones.pretrained("resnet18", tmp_path / "w.pt", 32))
        )
    assert sum(computed) == 10
    assert len(np.unique(torch.stack(results).flatten(1), axis=0)) == 5


def test_damaged_entries_are_computed_again(get, computed, tmp_path):
    before = get()
    cut, flipped, empty, swapped, other = sorted(tmp_path.glob("cache/*/*/*/*.trunk"))[:5]
    cut.write_bytes(cut.read_bytes()[:-9])
    data = bytearray(flipped.read_bytes())
    data[-2000] ^= 1
    flipped.write_bytes(data)
    empty.write_bytes(b"")
    swapped.write_bytes(other.read_bytes())
    assert torch.equal(get(), before)
    assert sum(computed) == 44


def test_a_cap_smaller_than_the_dataset_holds_and_changes_nothing(get, tmp_path):
    capped = get(max_gb=5e-5)
    assert 0 < sum(entry.stat().st_size for entry in entries(tmp_path)) <= 50_000
    assert torch.equal(capped, get())


def test_concurrent_jobs_share_the_work(get, computed):
    backbone = backbones.pretrained("resnet18.a1_in1k", image_size=32)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: get(backbone=backbone), range(3))
    assert sum(computed) == 40
    assert all(torch.allclose(first, other) for other in others)


@pytest.mark.parametrize("method", ["auto", "occnn"])
def test_features_too_large_for_memory_give_the_same_detector(
    method, digits, tmp_path, monkeypatch
):
    images = save_all(tmp_path, digits[0][:12])
    for unreadable in ("005.png", "011.png"):
        (images / unreadable).write_bytes(b"")
    settings = {"backbone.image_size": 56, "trainer.max_steps": 3}
    in_memory = Detector.fit(images, method=method, settings=settings)
    monkeypatch.setattr(disk_array, "_IN_MEMORY_BYTES", 0)
    on_disk = Detector.fit(images, method=method, settings=settings)
    assert on_disk.least_typical == in_memory.least_typical
    assert len(on_disk.least_typical) == 10
