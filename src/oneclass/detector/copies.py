"""Finds the training images that are copies of each other, so that each part counts once.

A fingerprint shortlists pairs, and each pair is lined up and compared. A set of images is a group
of copies if its members differ by little more than noise, and the nearest other image is far off.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oneclass.backbones.thumbnail import FULL_SIDE

# A distance is the share of two images' contrast that differs: 0 if none, and 1 if unrelated.
_CLOSE = 0.24  # what compression and resampling leave; real parts differ by more
_CLOSE_IN_NOISE = 0.35  # the same, where the difference is sensor noise
_UNRELATED = 0.5
_GAP = 2  # the nearest other image is this many times as far as the copies are
_LEAST_ALIGNED, _LEAST_IN_PLACE = 0.05, 0.01  # a gap below these is an accident of resampling

_WHITE = 0.32  # white noise is 0.29 times as strong in the coarse band as in the fine one
_SHARP = 0.4  # the fine band over the coarse one; photographs have 0.6 and more
_TEXTURED_TILES = 49  # of 8 by 8 pixels: a quarter of a full thumbnail
_FEW = 5  # fewer images than this are strays, and no product
_REACH = 0.06  # the largest shift, as a share of the side
_CANDIDATES = 3
_SMALLEST_SIDE = 8  # below this, only equal images are copies
_SMALLEST_ALIGNED = 16  # below this, a shift and a warp turn any image into any other
_BLOCK = 2**18  # pixels worked on at once

_PAIR = np.dtype(
    [
        ("first", int),
        ("second", int),
        ("aligned", float),  # the distance after turning and shifting
        ("in_place", float),  # the distance after turning alone
        ("alike", bool),  # near enough to be copies
        ("textured", bool),  # they share fine detail over much of the frame
    ]
)


def copy_groups(thumbnails: Tensor) -> np.ndarray:
    """For each image, the index of the first image of its group of copies.

    Copies may be re-saved, resized, flipped, turned by quarters, shifted a little or noisy.
    """
    seen: dict[bytes, int] = {}
    same = np.array([seen.setdefault(row.tobytes(), i) for i, row in enumerate(thumbnails.numpy())])
    firsts, rank = np.unique(same.astype(int), return_inverse=True)
    side = math.isqrt(thumbnails.shape[1])
    if len(firsts) < 2 or side < _SMALLEST_SIDE:
        return firsts[rank]
    del seen
    squares = _at_own_resolution(thumbnails[firsts].view(-1, side, side))
    pairs = _nearest_pairs(squares)
    # Views of one scene from a shaking camera all line up, so copies among them show only in place.
    unmoved = pairs.copy()
    unmoved["alike"] &= pairs["in_place"] < _GAP * pairs["aligned"] + _LEAST_IN_PLACE
    links = [
        *_links(pairs, pairs["aligned"].clip(_LEAST_ALIGNED), len(squares)),
        *_links(unmoved, pairs["in_place"].clip(_LEAST_IN_PLACE), len(squares)),
    ]
    first, second = np.array(links, int).reshape(-1, 2).T
    return firsts[components(first, second, len(squares))][rank]


def _at_own_resolution(squares: Tensor) -> Tensor:
    """Shrink images that were enlarged, since all their fine detail is compression noise."""
    while squares.shape[-1] > FULL_SIDE / 4:
        detail = _detail(squares[:: 1 + len(squares) // 64])
        coarse = _blurred(detail, 1)
        sharpness = (detail - coarse).norm(dim=(1, 2)) / coarse.norm(dim=(1, 2))
        if sharpness.nanmedian() > _SHARP:
            break
        squares = torch.cat([F.avg_pool2d(some.float(), 2) for some in squares.split(256)])
    return squares


def components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """For each image, the lowest index that a chain of links leads to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


@dataclass
class _Cluster:
    members: list[int]
    spread: float = 0  # its longest link
    alike: bool = True
    textured: bool = True

    def is_copies(self, nearest_other: float, count: int) -> bool:
        """Whether these are copies, in a folder of `count` images."""
        size = len(self.members)
        only_strays_remain = count - size < min(size, _FEW)
        # Plain parts of one product differ by noise alone too, as frames of one part do.
        may_be_product = size >= _FEW and size > count / _FEW and nearest_other > _UNRELATED
        return (
            self.alike
            and nearest_other > _GAP * self.spread
            and not only_strays_remain
            and (self.textured or not may_be_product)
        )


def _links(pairs: np.ndarray, distances: np.ndarray, count: int) -> Iterator[tuple[int, int]]:
    """Join the images by single linkage, and link the members of each cluster of copies."""
    clusters = [_Cluster([image]) for image in range(count)]
    order = distances.argsort(kind="stable")
    for distance, pair in zip(distances[order].tolist(), pairs[order].tolist(), strict=True):
        first, second, _, _, alike, textured = pair
        small, large = sorted((clusters[first], clusters[second]), key=lambda c: len(c.members))
        if small is large:
            continue
        for cluster in (small, large):
            if cluster.is_copies(distance, count):
                yield from ((cluster.members[0], image) for image in cluster.members[1:])
        large.members += small.members
        large.spread = distance
        large.alike &= small.alike and alike
        large.textured &= small.textured and textured
        for image in small.members:
            clusters[image] = large


def _nearest_pairs(squares: Tensor) -> np.ndarray:
    """Compare each set of alike images with its nearest outsiders, until no set grows.

    So a set meets the rest of the folder however many frames it has (Borůvka's algorithm).
    """
    count, batch = len(squares), max(1, _BLOCK // squares[0].numel())
    fingerprints = torch.cat([_fingerprints(_detail(some)) for some in squares.split(batch)])
    pairs = np.empty(0, _PAIR)
    sets = growing = np.arange(count)
    while len(growing) and sets.any():
        shortlist = _shortlist(fingerprints, sets, growing)
        found = [_compared(squares, *some.T) for some in shortlist.split(batch)]
        pairs = np.concatenate([pairs, *found])
        alike, before = pairs[pairs["alike"]], sets
        sets = components(alike["first"], alike["second"], count)
        growing = np.flatnonzero(np.isin(sets, sets[sets != before]))
    return pairs


def _shortlist(fingerprints: Tensor, sets: np.ndarray, images: np.ndarray) -> Tensor:
    """For each set that these images make up, the likeliest pairs of a member and an outsider."""
    labels, k = torch.from_numpy(sets), min(_CANDIDATES, len(sets) - 1)
    # Filled in place: small results between the large blocks would fragment the heap.
    likeness, others = torch.empty(len(images), k), torch.empty(len(images), k, dtype=torch.long)
    for rows in torch.arange(len(images)).split(256):
        some = images[rows.numpy()]
        block = fingerprints[some] @ fingerprints.T
        block.masked_fill_(labels[some, None] == labels, -1)
        likeness[rows], others[rows] = block.topk(k)
    pairs = np.stack([images.repeat(k), others.numpy().ravel()], 1)
    # In steps, since nested NumPy indexing costs mypy a minute.
    owner, partner = sets[pairs.T]
    order = np.lexsort((-likeness.numpy().ravel(), owner))
    pairs, owner, partner = pairs[order], owner[order], partner[order]
    best = np.arange(len(pairs)) - np.searchsorted(owner, owner) < _CANDIDATES
    best &= owner != partner
    pairs = np.sort(pairs[best])
    return torch.from_numpy(np.unique(pairs, axis=0))


def _compared(squares: Tensor, first: Tensor, second: Tensor) -> np.ndarray:
    """Line up pairs of images, and measure what still differs."""
    a = _detail(squares[first])
    turned, b = _lined_up(a, _detail(squares[second]))
    # Distances use the coarse band, which survives compression and sub-pixel shifts.
    coarse_a, coarse_b = _blurred(a, 1), _blurred(b, 1)
    fine_a, fine_b = a - coarse_a, b - coarse_b
    # Every part of a product has the same strong edges, so they must not drown its faint marks.
    window = _window(a.shape[-1])
    weight = window * (_blurred(coarse_a.square() + coarse_b.square(), 3) + 4).rsqrt()

    def strength(images: Tensor) -> Tensor:
        return torch.linalg.vector_norm(images * weight, dim=(1, 2))

    contrast = strength(coarse_a)
    difference = in_place = strength(coarse_a - _blurred(turned, 1))
    if a.shape[-1] >= _SMALLEST_ALIGNED:
        difference = _unexplained(coarse_a, coarse_b, weight)
    aligned = (difference / contrast).nan_to_num(1, 1)  # a blank image is like no other
    white = difference < _WHITE * strength(fine_a - fine_b)
    # Small images show less of what sets parts apart.
    close = torch.where(white, _CLOSE_IN_NOISE, _CLOSE) * (a.shape[-1] / FULL_SIDE) ** 0.75
    shared = window * (fine_a * fine_b - (fine_a - fine_b).square())
    tiles = (F.avg_pool2d(shared, 8) > 0.05).sum((1, 2))  # more than rounding to bytes leaves

    pairs = np.empty(len(a), _PAIR)
    pairs["first"], pairs["second"] = first.numpy(), second.numpy()
    pairs["aligned"] = aligned.numpy()
    pairs["in_place"] = (in_place / contrast).nan_to_num(1, 1).numpy()
    pairs["alike"] = (aligned < close).numpy()
    pairs["textured"] = (tiles >= _TEXTURED_TILES).numpy()
    return pairs


def _unexplained(a: Tensor, b: Tensor, weight: Tensor) -> Tensor:
    """The norm of what remains of `a` once `b` is fitted to it in gain, blur and a slight warp."""
    across = torch.linspace(-1, 1, a.shape[-1])
    slopes = [slope * weight for slope in torch.gradient(a + b, dim=(1, 2))]
    warps = [slope * ramp for slope in slopes for ramp in (across, across[:, None])]
    terms = torch.stack([b * weight, _blurred(b, 1) * weight, *slopes, *warps], 1).flatten(2)
    target = ((a - b) * weight).flatten(1)[:, None]
    gram = terms @ terms.mT
    ridge = torch.diag_embed(1e-4 * gram.diagonal(dim1=1, dim2=2) + 1e-6)
    fit = torch.linalg.solve(gram + ridge, terms @ target.mT).mT @ terms
    return torch.linalg.vector_norm(target - fit, dim=(1, 2))


def _lined_up(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Each `b` flipped and turned to match its `a`, and that also shifted by phase correlation."""
    each, side = torch.arange(len(a)), a.shape[-1]
    match = (_orientations(_amplitudes(b)) * _amplitudes(a)[:, None]).sum((2, 3))
    b = _orientations(b)[each, match.argmax(1)]
    halves = torch.stack([b, b.flip(1, 2)], 1)  # amplitudes are blind to a half turn

    window = _window(side)
    cross = torch.fft.rfft2(a * window)[:, None] * torch.fft.rfft2(halves * window).conj()
    down, across = torch.fft.fftfreq(side), torch.fft.rfftfreq(side)
    # Partly whitened, so that marks count beside edges, and without the aliased top frequencies.
    passband = torch.exp(-(down[:, None] ** 2 + across**2) / 0.08) * torch.where(across > 0, 2, 1)
    cross *= passband * (cross.real.square() + cross.imag.square() + 1e-6).rsqrt().sqrt()
    reach = math.ceil(_REACH * side)
    shifts = torch.linspace(-reach, reach, 6 * reach + 1)[:, None]  # in thirds of a pixel
    rows, columns = (torch.exp(2j * math.pi * shifts * axis) for axis in (down, across))
    peaks = (rows @ (cross @ columns.T)).real
    half, y, x = np.unravel_index(peaks.flatten(1).argmax(1).numpy(), peaks.shape[1:])

    turned = halves[each, half]
    phase = rows[y, :, None].conj() * columns[x, None].conj()
    return turned, torch.fft.irfft2(torch.fft.rfft2(turned) * phase, s=(side, side))


def _fingerprints(detail: Tensor) -> Tensor:
    """Unit vectors that flips and turns leave as they are, and shifts nearly so."""
    folded = _orientations(_amplitudes(detail)).sum(1)
    centre = folded.shape[-1] // 2
    rows, columns = centre + torch.triu_indices(centre + 1, centre + 1)  # the rest repeats these
    return F.normalize(folded[:, rows, columns])


def _amplitudes(detail: Tensor) -> Tensor:
    """The root of the Fourier amplitudes at the lower frequencies, with zero in the centre."""
    side = detail.shape[-1]
    top = max(side // 4, min(side // 2 - 1, 8))
    spectrum = torch.fft.rfft2(detail * _window(side))[:, torch.arange(-top, top + 1), : top + 1]
    right = (spectrum.real.square() + spectrum.imag.square()).sqrt().sqrt()
    return torch.cat([right[..., 1:].flip(1, 2), right], 2)


def _orientations(images: Tensor) -> Tensor:
    """Four flips and turns of each image. Their half turns are the other four."""
    return torch.stack([images, images.flip(2), images.mT, images.mT.flip(2)], 1)


def _detail(squares: Tensor) -> Tensor:
    """Grey levels without their slow changes, which are mostly lighting."""
    levels = squares.float()
    levels = levels - levels.mean((1, 2), keepdim=True)  # so that a blank image gives exact zeros
    return levels - _blurred(levels, 2)


def _blurred(images: Tensor, sigma: float) -> Tensor:
    at = torch.arange(images.shape[-1])
    spread = (at[:, None] - at).abs() / sigma
    kernel = (-spread.square() / 2).masked_fill(spread > 4, -math.inf).softmax(1)
    return kernel @ images @ kernel.T


def _window(side: int) -> Tensor:
    """Weights that fade out the margin, where a shift brings in other content."""
    from_edge = 0.5 - ((torch.arange(side) + 0.5) / side - 0.5).abs() - 1 / side
    ramp = ((from_edge - _REACH) / (2 * _REACH)).clamp(0, 1).mul(math.pi / 2).sin().square()
    return ramp[:, None] * ramp
