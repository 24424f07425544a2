import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from oneclass import Detector
from oneclass.errors import UnreadableImage
from oneclass.images.sources import as_sources
from oneclass.runtime import lanes


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize(("given", "expected"), [(1, 1), (2, 2), (6, 6), (12, 6), (64, 8)])
def test_lanes_use_all_the_threads(threads, given, expected):
    threads(given)
    assert lanes.count() == expected


def test_each_lane_gets_its_share_and_other_threads_keep_theirs(threads):
    threads(4)
    assert set(lanes.in_order(lambda _: torch.get_num_threads(), range(9), 2)) == {2}
    with ThreadPoolExecutor() as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 4


@pytest.mark.parametrize("count", [1, 3])
def test_results_come_in_order_from_an_endless_input_and_an_error_in_its_place(count):
    def slower_if_even(number):
        time.sleep(0.01 * (number % 2 == 0))
        return 12 // (6 - number)

    taken = itertools.count()
    results = lanes.in_order(slower_if_even, taken, count)
    assert list(itertools.islice(results, 6)) == [2, 2, 3, 4, 6, 12]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert next(taken) <= 7 + count


def test_a_detector_in_lanes_gives_each_image_its_own_outcome(threads, photo, tmp_path):
    crops = [np.asarray(photo.crop((5 * i, 0, 5 * i + 90, 90))) for i in range(40)]
    settings = {"backbone.image_size": 56, "precision": "float32"}
    detector = Detector.fit(crops[::4], method="knn", settings=settings)
    for index, crop in enumerate(crops):
        Image.fromarray(crop).save(tmp_path / f"{index:02}.png")
    (tmp_path / "17.png").write_bytes((tmp_path / "17.png").read_bytes()[:-200])
    alone = [detector.score(crop)[0] for crop in crops[:17] + crops[18:]]
    threads(2)
    outcomes = list(detector.inspect(tmp_path))
    assert isinstance(outcomes.pop(17), UnreadableImage)
    assert [outcome.score for outcome in outcomes] == pytest.approx(alone, abs=1e-4)

    sources = list(as_sources(crops))
    (single,) = detector.extractor.features(sources[20:21], ["embedding"])
    among_others = list(detector.extractor.features(sources, ["embedding"]))[20]
    assert np.array_equal(single["embedding"], among_others["embedding"])
