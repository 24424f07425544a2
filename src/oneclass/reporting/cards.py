"""What a page shows of one verdict: its picture, tint, outlines and record."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import torch
from PIL import Image

from oneclass.detector import Detector, Verdict
from oneclass.detector.regions import Size
from oneclass.detector.verdict import record
from oneclass.errors import UnreadableImage
from oneclass.images import decoding
from oneclass.reporting import pictures, rows

_PAGE_PIXELS = 80e6  # shared by all the cards, which bounds the page's size
_MOST_PIXELS = 2e6
_CLOSE_UP = 384  # pixels on a side


@dataclass
class Card:
    record: rows.Record
    kind: str
    remarks: list[str]
    size: Size  # of `picture`
    picture: str | None = None  # a data URI, as are `tint` and `close_up`
    tint: str | None = None
    outline: str | None = None  # an SVG path on `grid`
    grid: Size | None = None
    close_up: str | None = None  # of the worst region, if it is small
    failure: str | None = None  # why there is no picture


def cards(verdicts: Sequence[Verdict], detector: Detector) -> list[Card]:
    """Read the images again, and make a card for each."""
    pixels = min(_PAGE_PIXELS / max(len(verdicts), 1), _MOST_PIXELS)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(partial(_card, detector=detector, pixels=pixels), verdicts))


def _card(verdict: Verdict, detector: Detector, pixels: float) -> Card:
    values, size = record(verdict), pictures.within(verdict.size, pixels)
    card = Card(values, rows.kind_of(values), rows.remarks(values), size)
    window = _close_up_window(verdict)
    # A JPEG is decoded no larger than the picture and the close-up need.
    scale = max(size[0] / verdict.size[0], _CLOSE_UP / (window[2] - window[0]) if window else 0)
    try:
        at_least = math.ceil(scale * min(verdict.size))
        picture = decoding.picture(verdict.source, detector.extractor.levels, at_least)
    except UnreadableImage as error:  # moved away since it was scored
        card.failure = f"No picture of {error}"
        return card
    card.picture = _uri(picture, size)
    if window:
        left, top, right, bottom = (edge * picture.width / verdict.size[0] for edge in window)
        near = picture.crop((left, top, math.ceil(right), math.ceil(bottom)))
        card.close_up = _uri(near, pictures.within(near.size, _CLOSE_UP**2))
    if verdict.heatmap is not None:
        card.tint = pictures.data_uri(pictures.tint(verdict, detector.calibration), "PNG")
    if (mask := verdict.coarse_mask) is not None:
        card.outline, card.grid = pictures.outline(mask), (mask.shape[1], mask.shape[0])
    return card


def _close_up_window(verdict: Verdict) -> tuple[int, int, int, int] | None:
    """The worst region with its surroundings, if it is a small part of the image."""
    if not verdict.regions:
        return None
    (left, top, right, bottom), (width, height) = verdict.regions[0].box, verdict.size
    if (right - left) * (bottom - top) > width * height / 50:
        return None
    margin = max(right - left, bottom - top, _CLOSE_UP // 2) // 3
    return (
        max(left - margin, 0),
        max(top - margin, 0),
        min(right + margin, width),
        min(bottom + margin, height),
    )


def _uri(picture: Image.Image, size: Size) -> str:
    resized = picture.resize(size, reducing_gap=3)
    resized.info.clear()  # a camera's comments have no place in a page that gets passed around
    return pictures.data_uri(resized, "PNG" if max(size) <= 64 else "JPEG")
