"""Choose the frames of videos to fit on, and find those that show the same thing.

A part stays in view for many frames. Judged by a model that has seen its other frames, it would
score far lower than a new part does, and the threshold would flag most good ones.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oneclass.features import Features
from oneclass.images.sources import Source, VideoFrame
from oneclass.images.video import Video
from oneclass.methods.products import FEWEST, SAME_KIND
from oneclass.runtime import progress

_MOST_FRAMES, _LEAST_PER_VIDEO = 300, 3

_CLOSER = 0.8  # than in any unrelated frame, for a patch to be the same spot seen again
_CONTINUED = 0.2  # the share of such patches, for the next frame to show the same thing
_STILL_IN_VIEW = 0.05  # the same for the frames after that one
_SHORT_SHOT = 4  # views
_QUERIES, _AXES, _OUTSIDERS = 64, 64, 64  # patches of a frame; their length; other videos' frames


def chosen(lists: Mapping[str, Sequence[Source]]) -> dict[str, list[Source]]:
    """Keep each list's images, and of its videos a bounded number of frames that differ."""
    videos = _by_video(itertools.chain(*lists.values()))
    most, kept = max(_MOST_FRAMES // max(len(videos), 1), _LEAST_PER_VIDEO), set[Source]()
    for video, frames in videos.items():
        intact = (source for source in frames if not source.frame.damage)
        stills = [list(run) for _, run in itertools.groupby(intact, lambda s: s.frame.still)]
        # Not always the first of a run, which is the one that shakes or is compressed worst.
        differing = [run[7 * number % len(run)] for number, run in enumerate(stills)]
        taken = [differing[index] for index in _spread(len(differing), most)]
        kept.update(taken, [source for source in frames if source.frame.damage][:1])  # to report
        counts = f"{len(differing)} of {len(frames)} frames differ; using {len(taken)}"
        progress.say(f"{progress.printable(video.path)}: {counts}.")
    return {
        name: [source for source in own if not isinstance(source, VideoFrame) or source in kept]
        for name, own in lists.items()
    }


def _by_video(sources: Iterable[Source]) -> dict[Video, list[VideoFrame]]:
    videos = defaultdict(list)
    for source in sources:
        if isinstance(source, VideoFrame):
            videos[source.frame.video].append(source)
    return videos


def _spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def timeline(train: Features, images: Sequence[Source]) -> dict[str, np.ndarray]:
    """Give each frame its `moment`, and as `reach` the last moment that shows the same thing.

    Moments count the frames of one video after another. Other images have -1.
    """
    moment, reach = np.full((2, len(images)), -1)
    numbers = {video: number for number, video in enumerate(_by_video(images))}
    video = np.array([numbers[s.frame.video] if isinstance(s, VideoFrame) else -1 for s in images])
    rows = np.flatnonzero((video >= 0) & ~train["accepted"].numpy())
    if len(rows):
        rows = rows[np.argsort(video[rows], kind="stable")]
        moment[rows], reach[rows] = np.arange(len(rows)), _reach(train.subset(rows), video[rows])
    return {"moment": moment, "reach": reach}


def stretches(moment: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """For each image, the first of its stretch: the frames that count as one part.

    A shot runs from cut to cut, and a view lasts while its first frame's content shows. A short
    shot is of one part. In a long one parts pass by, and take two views to enter and to leave.
    """
    first, rows = np.arange(len(moment)), np.argsort(moment)[(moment < 0).sum() :]
    cuts = np.flatnonzero(np.maximum.accumulate(reach[rows])[:-1] < moment[rows][1:]) + 1
    for shot in np.split(rows, cuts):
        views: list[int] = []
        for row in shot:
            if not views or moment[row] > reach[views[-1]]:
                views.append(row)
        for start in views[:1] if len(views) <= _SHORT_SHOT else views[::2]:
            later = moment[shot] >= moment[start]
            first[shot[later]] = start
    return first


def in_blocks(train: Features, groups: np.ndarray, folds: list[np.ndarray]) -> list[np.ndarray]:
    """Swap groups between the folds, so that each holds an unbroken run of each product's video."""
    names, first = np.unique(train["group"].numpy(), return_index=True)
    rows = first[np.searchsorted(names, groups)]
    moment, product = train["moment"].numpy()[rows], train["product"].numpy()[rows]
    dealt = np.full(len(groups), -1)
    for number, fold in enumerate(folds):
        dealt[np.isin(groups, fold)] = number
    for own in np.unique(product):
        filmed = np.flatnonzero((product == own) & (moment >= 0))
        dealt[filmed[moment[filmed].argsort()]] = np.sort(dealt[filmed])
    return [groups[dealt == number] for number in range(len(folds))]


def apart_from(train: Features, held: np.ndarray) -> np.ndarray:
    """Mark the other images, less the frames that show something of the `held` ones."""
    moment, reach = train["moment"].numpy(), train["reach"].numpy()
    frames = np.flatnonzero(held & (moment >= 0))
    overlap = ((moment[:, None] <= reach[frames]) & (moment[frames] <= reach[:, None])).any(1)
    apart = ~held & ~overlap
    groups_left = np.unique(train["group"].numpy()[apart & ~train["accepted"].numpy()])
    return apart if len(groups_left) >= 2 else ~held


def shuffled(train: Features, rows: np.ndarray) -> np.ndarray:
    """Shuffle rows that include frames. A group's first row sets the threshold for all of it."""
    filmed = (train["moment"].numpy()[rows] >= 0).any()
    return np.random.default_rng(0).permutation(rows) if filmed else rows


def _reach(frames: Features, video: np.ndarray) -> np.ndarray:
    """Follow each frame through its video, while the frames share more than unrelated ones do."""
    patches, embeddings = _patches(frames), F.normalize(frames["embedding"].float()).numpy()
    label, reach = frames["label"].numpy(), np.arange(len(frames))
    for number in np.unique(video):
        own, others = np.flatnonzero(video == number), np.flatnonzero(video != number)
        rows = np.r_[own, others[_spread(len(others), _OUTSIDERS)]]
        alike = embeddings[own] @ embeddings[rows].T >= SAME_KIND
        alike &= label[own, None] == label[rows]
        candidates = patches[rows]
        for place, row in enumerate(own):
            unrelated = _unrelated(place, video[rows], alike[place])
            if unrelated.any():
                later = _shares(candidates[place], candidates, unrelated)[place + 1 : len(own)]
                if later[:1].sum() >= _CONTINUED:
                    reach[row] += np.cumprod(later >= _STILL_IN_VIEW).sum()
    return reach


def _unrelated(place: int, video: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """Mark the frames that can be taken to show other parts than the one at `place` does.

    Among many videos of one product, each may be of a single part. Among few, time must tell.
    """
    elsewhere = video != video[place]
    if len(np.unique(video[alike])) >= FEWEST:
        return elsewhere
    horizon = max((alike & ~elsewhere).sum() / 3, 1)
    return elsewhere | (np.abs(np.arange(len(video)) - place) >= horizon)


def _shares(frame: Tensor, candidates: Tensor, unrelated: np.ndarray) -> np.ndarray:
    """Find the share of a frame's patches that each candidate matches far better than by chance."""
    queries = frame[_spread(len(frame), _QUERIES)]
    nearest = torch.cdist(queries, candidates.flatten(0, 1)).view(len(queries), len(candidates), -1)
    nearest = nearest.amin(2)
    closer = nearest < _CLOSER * nearest[:, unrelated].amin(1, keepdim=True)
    return closer.float().mean(0).numpy()


def _patches(frames: Features) -> Tensor:
    """Shorten what the method reads to (frames, patches, axes). An embedding is a single patch."""
    grids = [name for name in frames.arrays if len(frames.shape(name)) > 1 and "patches" in name]
    if not grids:
        return frames["embedding"].float()[:, None]
    seeded = torch.Generator().manual_seed(0)
    axes = torch.randn(frames.shape(grids[0])[-1], _AXES, generator=seeded)
    return torch.cat([part[grids[0]].float().flatten(1, -2) @ axes for part in frames.batches(8)])
