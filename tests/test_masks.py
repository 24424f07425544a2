"""Pixel metrics, and masks as people save them."""

import itertools

import numpy as np
import pytest
from PIL import Image, ImageFilter
from sklearn import metrics as sklearn

from oneclass import OneClassError
from oneclass.experiments.masks import pixel_metrics, read_mask
from oneclass.images.sources import ArrayImage, FileImage


def regions_of(mask):
    """The 8-connected regions, by flood fill."""
    left = set(zip(*mask.nonzero(), strict=True))
    while left:
        region = [left.pop()]
        for y, x in region:
            near = left & set(itertools.product((y - 1, y, y + 1), (x - 1, x, x + 1)))
            left -= near
            region += near
        yield tuple(np.array(region).T)


def slow_aupro(heatmaps, masks):
    defects = [h[region] for h, m in zip(heatmaps, masks, strict=True) for region in regions_of(m)]
    thresholds = [np.inf, *np.unique(heatmaps)[::-1]]
    fpr = [(heatmaps[~masks] >= t).mean() for t in thresholds]
    overlap = [np.mean([(defect >= t).mean() for defect in defects]) for t in thresholds]
    return np.interp(np.linspace(0, 0.3, 100_001), fpr, overlap).mean()


@pytest.mark.parametrize(("offset", "outlier"), [(0, 0), (-3, 1e6), (1000, 0)])
def test_pixel_metrics_equal_slow_references(offset, outlier):
    rng = np.random.default_rng(0)
    masks = rng.random((4, 12, 30)) < 0.03
    masks[0, 2:9, 4:15], masks[1, range(8), range(8)], masks[3] = True, True, False
    heatmaps = (rng.normal(size=masks.shape) + masks * rng.random((4, 1, 1)) * 3).round(1) + offset
    heatmaps[3, 0, 0] += outlier
    found = pixel_metrics(heatmaps, [*(ArrayImage("mask", mask) for mask in masks[:3]), None])
    assert found == pytest.approx(
        {
            "pixel_auroc": sklearn.roc_auc_score(masks.ravel(), heatmaps.ravel()),
            "pixel_ap": sklearn.average_precision_score(masks.ravel(), heatmaps.ravel()),
            "pixel_f1_max": max(
                sklearn.f1_score(masks.ravel(), heatmaps.ravel() >= t) for t in np.unique(heatmaps)
            ),
            "aupro": slow_aupro(heatmaps, masks),
        },
        abs=1e-4,
    )


@pytest.mark.parametrize("shape", [(256, 4096), (3000, 3000)])
def test_a_missed_speck_counts_as_much_as_a_large_defect(shape):
    large, speck = np.zeros((2, *shape), bool)
    large[:100, :100], speck[201, 1503] = True, True
    heatmap = np.add.outer(-np.arange(16.0) * shape[0], -np.arange(256.0) * shape[1] / 16)
    heatmap[:, 64:] = -1e6
    found = pixel_metrics([heatmap], [[ArrayImage("a", large), ArrayImage("b", speck)]])
    assert found["pixel_auroc"] > 0.98
    assert 0.45 < found["aupro"] < 0.51


def on_a_layer(colour, hidden):
    return lambda labels: Image.fromarray(np.where(labels[..., None], colour, hidden).astype("u1"))


def white(labels):
    return Image.fromarray(labels > 0).convert("L")


def with_a_palette(labels):
    image = Image.fromarray(labels)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 0, 128])
    return image


SAVED = {
    "white.png": white,
    "white.jpg": white,
    "bits.png": lambda labels: Image.fromarray(labels > 0),
    "soft.png": lambda labels: white(labels).filter(ImageFilter.GaussianBlur(1.5)),
    "labels.png": Image.fromarray,
    "labels-1-255.png": lambda labels: Image.fromarray(np.uint8([0, 1, 255])[labels]),
    "labels-16.png": lambda labels: Image.fromarray(labels.astype("u2")),
    "float.tif": lambda labels: Image.fromarray(labels.astype("f4") / 2),
    "palette.png": with_a_palette,
    "blue-on-black.png": on_a_layer([0, 0, 90, 255], [0, 0, 0, 255]),
    "white-on-a-layer.png": on_a_layer([255, 255, 255, 255], [0, 0, 0, 0]),
    "black-on-a-layer.png": on_a_layer([0, 0, 0, 255], [255, 255, 255, 0]),
    "faint-on-a-layer.png": on_a_layer([255, 0, 0, 80], [255, 255, 255, 0]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_mask_is_the_same_however_it_is_painted(tmp_path, name):
    labels = np.zeros((60, 90), np.uint8)
    labels[5:27, 10:35], labels[33:55, 50:77] = 1, 2
    SAVED[name](labels).save(tmp_path / name)
    wrong = read_mask(FileImage(name, str(tmp_path / name))) != (labels > 0)
    assert wrong.sum() <= (24 if name == "soft.png" else 0)  # blurring rounds the corners


def test_the_soft_edge_of_a_speck_is_no_label():
    speck = np.uint8([[0, 40, 136, 255, 255, 0]])
    assert read_mask(ArrayImage("speck", speck)).nonzero()[1].tolist() == [2, 3, 4]


def test_blank_masks_are_named():
    with pytest.raises(OneClassError, match=r"mask is blank, such as 7\.png"):
        pixel_metrics(np.ones((2, 4, 4)), [None, ArrayImage("7.png", np.zeros((8, 8), "u1"))])
