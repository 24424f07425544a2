"""Turn good images into the rows that a method is fitted on."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch.nn.functional as F
from PIL import Image

from oneclass.detector import drawing, footage
from oneclass.detector.copies import components, copy_groups
from oneclass.errors import OneClassError, UnreadableImage
from oneclass.features import Extractor, Features
from oneclass.features.cache import FeatureCache
from oneclass.images.sources import ArrayImage, Source
from oneclass.methods import products

# Degrees of turn, and shifts right and down in shares of the shorter side.
_NUDGES = ((4, 0.02, 0), (-4, 0, 0.02))
_COVERED = 0.95  # of a region, by its own mirror image or turn
_IMAGES_PER_DRAWING, _DRAWINGS = 25, (2, 16)  # of each kind; the fewest and the most


@dataclass(frozen=True)
class TrainingSet:
    """Features, and each image's `label`, `accepted`, `group`, `product` and `stand_in`.

    A video's frames also have a `moment` and a `reach`: see `footage.timeline`.
    """

    features: Features
    sources: Sequence[Source]  # by the features' `rows`
    unreadable: list[UnreadableImage]

    @classmethod
    def read(
        cls,
        classes: Mapping[str, Sequence[Source]],
        extractor: Extractor,
        cache: FeatureCache,
        outputs: Collection[str],
        accepted: Sequence[Source] = (),
    ) -> "TrainingSet":
        """Get the images' features. Each is a group of its own, and all are one product."""
        sources = [*(source for images in classes.values() for source in images), *accepted]
        found = cache.get(extractor, sources, outputs)
        rows, sizes = found.features.rows, [len(images) for images in classes.values()]
        is_accepted = rows >= sum(sizes)
        if is_accepted.all():
            raise OneClassError(f"None of the good images can be read. For one, {found.errors[0]}")
        labels = np.r_[np.repeat(np.arange(len(sizes)), sizes), np.zeros(len(accepted), int)]
        features = found.features.with_columns(
            label=labels[rows],
            accepted=is_accepted,
            group=rows,
            product=np.zeros_like(rows),
            stand_in=np.zeros_like(is_accepted),
            moment=np.full_like(rows, -1),
            reach=np.full_like(rows, -1),
        )
        return cls(features, sources, found.errors)

    def __getitem__(self, column: str) -> np.ndarray:
        return self.features[column].numpy()

    @property
    def images(self) -> list[Source]:
        return [self.sources[row] for row in self.features.rows]

    @property
    def different(self) -> int:
        """The number of images that can calibrate, with copies counted once."""
        return len(np.unique(self["group"][~self["accepted"]]))

    def subset(self, which: np.ndarray) -> "TrainingSet":
        return replace(self, features=self.features.subset(which))

    def with_columns(self, **columns: np.ndarray) -> "TrainingSet":
        return replace(self, features=self.features.with_columns(**columns))

    def with_copies_grouped(self) -> "TrainingSet":
        """Keep one of identical images, and group near-copies and frames of the same thing."""
        thumbnails = self["thumbnail"]
        _, first, same = np.unique(thumbnails.view(f"V{thumbnails.shape[1]}")[:, 0], True, True)
        accepted = np.bincount(same, self["accepted"])[same] > 0
        distinct = self.with_columns(accepted=accepted).subset(np.sort(first))
        distinct = distinct.with_columns(**footage.timeline(distinct.features, distinct.images))
        groups = _with_stretches(distinct, _groups(distinct.features))
        accepted = distinct["accepted"]
        # A good image that is also accepted is accepted, and its copies are with it.
        return distinct.with_columns(group=groups, accepted=np.isin(groups, groups[accepted]))

    def with_odd_groups_searched(self, odd: np.ndarray) -> "TrainingSet":
        """Take a large group of `odd` images for a product, whose parts may be no copies at all."""
        groups = _regrouped(self.features, self["group"], lambda rows: bool(odd[rows].all()))
        return self.with_columns(group=groups)

    def with_nudged_copies(
        self, extractor: Extractor, cache: FeatureCache, outputs: Collection[str]
    ) -> "TrainingSet":
        """Add turned and shifted copies of few images, so that a model can do without each.

        They stay with their original. Those of a single image are all there is to hold out.
        """
        images, ordinary = self.images, np.flatnonzero(~self["accepted"])
        originals = ordinary[np.unique(self["group"][ordinary], return_index=True)[1]]
        copies = [copy for index in originals for copy in _nudged(images[index], extractor)]
        origin = np.r_[np.arange(len(images)), np.repeat(originals, len(copies) // len(originals))]
        columns = {name: self[name][origin] for name in ("label", "accepted", "group")}
        columns["stand_in"] = np.arange(len(origin)) >= len(images)
        for name in ("moment", "reach"):
            columns[name] = np.where(columns["stand_in"], -1, self[name][origin])
        if len(originals) == 1:
            columns["group"][len(images) :] = self["group"].max() + 1 + np.arange(len(copies))
        return self.read({"": images + copies}, extractor, cache, outputs).with_columns(**columns)

    def drawn_on(self, extractor: Extractor, cache: FeatureCache) -> list[Features]:
        """Draw each kind of defect on some of the images, and get their patches."""
        images = self.subset(~self["accepted"]).images
        count = int(np.clip(len(images) // _IMAGES_PER_DRAWING, *_DRAWINGS))
        drawn = [x for kind in drawing.KINDS for x in drawing.drawn(images, extractor, kind, count)]
        return list(cache.get(extractor, drawn, ["close_patches"]).features.batches(count))

    def with_products(self) -> "TrainingSet":
        """Find the products. Accepted images take the product and class of the most similar."""
        accepted = self["accepted"]
        product, label = np.full(len(accepted), -1), self["label"]
        product[~accepted] = products.find(self.features.subset(~accepted))
        if accepted.any():
            router = products.examples_of(self.features, product)
            product[accepted] = router(self.features.subset(accepted)["embedding"]).argmax(1)
            label[accepted] = classes_of(product[~accepted], label[~accepted])[product[accepted]]
        return self.with_columns(product=product, label=label)


def classes_of(product: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Give each product its most frequent class."""
    return np.array([np.bincount(label[product == p]).argmax() for p in range(product.max() + 1)])


def _groups(train: Features) -> np.ndarray:
    """Group near-copies, and search a large group as a folder of its own if nothing is like it.

    A product whose parts hardly differ looks like copies beside another product. Held out as one,
    it would be judged by that other alone, which would put the threshold above every defect.
    """
    groups = copy_groups(train["thumbnail"])

    def unlike_the_rest(rows: np.ndarray) -> bool:
        first = train.subset(rows[:1])["embedding"]
        others = train.subset(np.delete(np.arange(len(train)), rows)).batches(1024)
        likeness = (F.cosine_similarity(first, x["embedding"]).max() for x in others)
        return all(cosine < products.SAME_KIND for cosine in likeness)

    return _regrouped(train, groups, unlike_the_rest)


def _with_stretches(train: TrainingSet, groups: np.ndarray) -> np.ndarray:
    """Join the groups that a stretch of video runs through."""
    if (train["moment"] < 0).all():
        return groups
    first = footage.stretches(train["moment"], train["reach"])
    return components(groups, groups[first], groups.max() + 1)[groups]


def _regrouped(
    train: Features, groups: np.ndarray, is_apart: Callable[[np.ndarray], bool]
) -> np.ndarray:
    """Search each large group whose rows are apart for copies again, as a folder of its own."""
    groups, (names, sizes) = groups.copy(), np.unique(groups, return_counts=True)
    for group in names[(sizes >= products.FEWEST) & (sizes > len(train) / 5)]:
        if is_apart(rows := np.flatnonzero(groups == group)):
            groups[rows] = groups.max() + 1 + copy_groups(train.subset(rows)["thumbnail"])
    return groups


def _nudged(source: Source, extractor: Extractor) -> list[Source]:
    """Make shifted, mirrored and turned copies of an image, to stand in for more good ones."""
    decoded = extractor.pixels(source)
    if isinstance(decoded, UnreadableImage):
        raise decoded
    height, width, _ = decoded.pixels.shape
    short, margin = min(height, width), max(min(height, width) // 4, 1)
    mirrored = np.pad(decoded.pixels, ((margin, margin), (margin, margin), (0, 0)), "symmetric")
    image, copies = Image.fromarray(mirrored.squeeze()), []
    for degrees, right, down in _NUDGES:
        turn = degrees * short / max(height, width)  # a strip's ends would leave the frame
        moved = image.rotate(
            turn, Image.Resampling.BICUBIC, translate=(right * short, down * short)
        )
        copies.append(np.asarray(moved)[margin:-margin, margin:-margin])
    # A turn that takes the region elsewhere would fill it with the paint from outside.
    region = np.ones((1, 1), bool) if extractor.region is None else extractor.region
    inside = np.asarray(Image.fromarray(region).resize((width, height)))
    turned = zip(_turns(decoded.pixels), _turns(inside), strict=True)
    copies += [copy for copy, own in turned if (own & inside).sum() >= _COVERED * inside.sum()]
    return [ArrayImage(source.name, np.ascontiguousarray(copy)) for copy in copies]


def _turns(image: np.ndarray) -> list[np.ndarray]:
    """List the mirror images and turns that keep an image's shape."""
    flips = [image[:, ::-1], image[::-1], image[::-1, ::-1]]
    is_square = image.shape[0] == image.shape[1]
    return flips + [np.rot90(x) for x in (image, *flips) if is_square]
