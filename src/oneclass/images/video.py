"""Read the frames of a video file, through PyAV.

A frame is cheap to hold. Only the latest keep their pixels, and any other is decoded again.
"""

import hashlib
import itertools
import math
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from oneclass.errors import first_line

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf", ".y4m", ".h264", ".h265", ".hevc"),
    *(".mjpeg", ".mjpg"),
)
# No playlists: FFmpeg would open whatever files and addresses they name.
_CONTAINERS = "mov,matroska,avi,asf,flv,ogg,mpeg,mpegts,mpegvideo,mxf,yuv4mpegpipe,h264,hevc,mjpeg"
_CONTAINERS += ",jpeg_pipe"
_DAMAGED = "the video is damaged here; copy or record it again"
_KEPT_PIXELS = 100_000_000  # of frames that stay decoded
_NEAR = 100  # frames, over which decoding on is quicker than seeking
_CELLS = 64  # on a side of the thumbnail that tells frames apart

Picture = Any  # PyAV's frame. PyAV is optional, and slow to import.


class Video:
    """A file, and those of its frames that someone still holds."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.frames: WeakValueDictionary[int, Frame] = WeakValueDictionary()

    @cached_property
    def digest(self) -> str:
        try:
            with open(self.path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return "unreadable"


@dataclass(eq=False)
class Frame:
    """One frame of a video."""

    video: Video
    index: int  # from 0
    time: float  # seconds since the first frame
    damage: str | None = None  # why it has no pixels
    still: int = 0  # the same for successive frames that differ by noise alone
    pts: int | None = None  # the stream's own timestamp
    size: tuple[int, int] = (0, 0)  # width and height, as stored
    checksum: int = 0  # of its thumbnail

    def pixels(self) -> np.ndarray:
        """Return the upright frame, grey or RGB, of 8 or 16 bits."""
        if self.damage:
            raise ValueError(self.damage)
        return _READER.pixels(self)


def frames(path: str) -> Iterator[Frame]:
    """Yield every frame in order, damaged ones too. Raise ValueError if there is none to be had."""
    video, anchor, still, start, time, index = Video(path), None, 0, None, 0.0, -1
    with _opened(path) as stream:
        period = 1 / float(stream.guessed_rate or 25)
        for index, picture in enumerate(_pictures(stream)):
            time += period * (index > 0)  # unless the frame states its own
            if isinstance(picture, str):
                yield Frame(video, index, time, damage=picture)
                continue
            if (stated := _time_of(picture, stream)) is not None:
                start = stated - time if start is None else start
                time = stated - start
            thumbnail = _thumbnail(picture)
            if anchor is None or _differ(anchor, thumbnail):
                anchor, still = thumbnail, still + 1
            size, checksum = (picture.width, picture.height), zlib.crc32(thumbnail.data)
            frame = Frame(video, index, time, None, still, picture.pts, size, checksum)
            _READER.add(frame, picture)
            yield frame
    if index < 0:
        raise ValueError("the video has no frames; copy or record it again")


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    """Yield the file's video stream."""
    try:
        import av
    except ModuleNotFoundError:
        raise ValueError("video needs PyAV; install it: pip install av") from None
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
    try:
        with av.open(Path(path), options=options) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise ValueError("it holds no video that can be decoded; save it as H.264 in MP4")
            stream.codec_context.options = {"err_detect": "explode"}  # and don't paint over damage
            yield stream
    except av.FFmpegError as error:
        reason = first_line(error) if error.strerror is None else error.strerror
        raise ValueError(f"not a readable video ({reason}); copy or record it again") from None


def _pictures(stream: Any) -> Iterator[Picture | str]:
    """Decode from where the file stands. In a damaged frame's place comes what is wrong."""
    import av

    container, damaged, end = stream.container, False, 0.0
    for packet in container.demux():
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index != stream.index:
            continue
        try:
            decoded = packet.decode()
        except av.FFmpegError:
            damaged = True
            yield _DAMAGED
            continue
        for picture in decoded:
            # Frames build on each other, so damage lasts until the next key frame.
            damaged = picture.is_corrupt or (damaged and not picture.key_frame)
            yield _DAMAGED if damaged else picture
    if end < (stated := _stated_length(stream)) - 0.5:
        yield f"the video breaks off at {end:.1f} s of {stated:.1f} s; copy it again"


def _time_of(picture: Picture, stream: Any) -> float | None:
    """Read a picture's time. AVI stores only the order of decoding, and FFmpeg guesses the rest."""
    stamp = picture.dts if stream.container.format.name == "avi" else picture.pts
    return None if stamp is None else float(stamp * stream.time_base)


def _stated_length(stream: Any) -> float:
    """Return the seconds that the file's header promises, or 0 if its format has no such header."""
    container = stream.container
    if container.format.name == "avi":  # whose duration FFmpeg cuts down to what is there
        return float(stream.frames * stream.time_base)
    has_header = container.format.name.startswith(("mov", "matroska"))
    return (container.duration or 0) / 1e6 if has_header else 0


def _is_deep(picture: Picture) -> bool:
    return picture.format.components[0].bits > 8 and not picture.format.is_bayer


def _thumbnail(picture: Picture) -> np.ndarray:
    """Average the brightness over cells of at least four by four pixels."""
    width, height = (min(max(side // 4, 2), _CELLS) for side in (picture.width, picture.height))
    form = "gray16le" if _is_deep(picture) else "gray"
    return picture.reformat(width, height, form, interpolation="AREA").to_ndarray().copy()


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    """Say whether two thumbnails differ by more than noise and a lamp's flicker."""
    if first.shape != second.shape:
        return True
    gain = np.clip((first.mean() + 1) / (second.mean() + 1), 0.95, 1.05)
    change = np.quantile(np.abs(first - gain * second), 0.995)
    return bool(change > max(0.02 * np.ptp(first), 2))


def _as_array(picture: Picture) -> np.ndarray:
    grey = picture.format.name.startswith("gray")
    forms = ("gray", "gray16le") if grey else ("rgb24", "rgb48le")
    array = picture.to_ndarray(format=forms[_is_deep(picture)])
    return np.rot90(array, round(picture.rotation / 90)).copy()  # phones film sideways


class _Reader:
    """Keeps the latest frames decoded, and one video open to decode any other again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: WeakKeyDictionary[Frame, Picture] = WeakKeyDictionary()
        # The open video's last index and further pictures. It closes when its frames are gone.
        self._open: WeakKeyDictionary[Video, tuple[int, Iterator[Any]]] = WeakKeyDictionary()

    def add(self, frame: Frame, picture: Picture) -> None:
        with self._lock:
            frame.video.frames[frame.index] = frame
            self._keep(frame, picture)

    def pixels(self, frame: Frame) -> np.ndarray:
        with self._lock:  # a picture's converter is not safe to share between threads
            if frame not in self._kept:
                self._decode_again(frame)
            return _as_array(self._kept[frame])

    def _keep(self, frame: Frame, picture: Picture) -> None:
        self._kept[frame] = picture
        most = min(math.ceil(_KEPT_PIXELS / (picture.width * picture.height)), 1024)
        while len(self._kept) > most:
            del self._kept[next(iter(self._kept))]

    def _decode_again(self, frame: Frame) -> None:
        """Decode on from the last frame, or seek, or, where seeking misses, start over."""
        video, ways = frame.video, []
        last, onward = self._open.get(video, (math.inf, iter(())))
        self._open.clear()
        if 0 < frame.index - last <= _NEAR or (frame.index > last and frame.pts is None):
            ways.append(onward)
        if frame.pts is not None:
            ways.append(_numbered(video.path, frame.index, frame.pts))
        for pictures in (*ways, _numbered(video.path)):
            with suppress(ValueError):
                self._read_up_to(frame, pictures)
            if frame in self._kept:
                self._open[video] = frame.index, pictures
                return
        raise ValueError("the video has changed or gone since it was read; run again")

    def _read_up_to(self, frame: Frame, pictures: Iterator[tuple[int, Picture | str]]) -> None:
        for index, picture in pictures:
            held = frame.video.frames.get(index)  # another thread may be about to ask for it
            if held and not isinstance(picture, str) and _matches(picture, held):
                self._keep(held, picture)
            if index >= frame.index:
                return


def _matches(picture: Picture, frame: Frame) -> bool:
    return zlib.crc32(_thumbnail(picture).data) == frame.checksum


def _numbered(
    path: str, index: int = 0, pts: int | None = None
) -> Iterator[tuple[int, Picture | str]]:
    """Number the pictures from the start, or from the one at `pts`, whose `index` is known."""
    with _opened(path) as stream:
        pictures = _pictures(stream)
        if pts is not None:
            stream.container.seek(pts, stream=stream)
            pictures = itertools.dropwhile(lambda p: (getattr(p, "pts", 0) or 0) < pts, pictures)
        yield from enumerate(pictures, index)


_READER = _Reader()
