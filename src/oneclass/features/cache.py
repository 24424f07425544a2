"""Backbone outputs, computed once per image and kept on disk for every run and process.

An entry is `features/<extractor>/<abc>/<image>.<output>`: a CRC-32, then one tensor as safetensors.
`<extractor>` hashes the weights, preprocessing and precision; `<image>` hashes the content.
"""

import os
import tempfile
import time
import zlib
from collections import deque
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy
from filelock import FileLock, Timeout

from oneclass.backbones import maps
from oneclass.errors import UnreadableImage
from oneclass.features.disk_array import DiskArray
from oneclass.features.extraction import Extractor, Features, Row
from oneclass.images.sources import FileImage, Source
from oneclass.runtime import environment, files, progress

# Raise this when decoding or a backbone's outputs change, so that no older entry is read.
_EDITION = 5
_AT_ONCE = 64  # about so many entries are claimed, and then computed
# These come with any pass of the network, so whichever method is first stores them for the rest.
_BY_THE_WAY = ("trunk", "embedding")


@dataclass
class Extracted:
    features: Features  # of the readable images, whose places among those given are its `rows`
    errors: list[UnreadableImage]


class FeatureCache:
    def __init__(self, folder: Path | None, max_gb: float) -> None:
        self.folder = (folder or environment.cache_dir()).expanduser() / "features"
        self.max_bytes = max_gb * 1e9
        self.seconds = 0.0  # spent in `get`
        self._unchecked_bytes = 0

    def get(
        self, extractor: Extractor, sources: Sequence[Source], outputs: Collection[str]
    ) -> Extracted:
        """The outputs, in a copy of the caller's own that eviction can't take away."""
        start = time.perf_counter()
        self._ensure_writable()
        if extractor.backbone.network is None and not isinstance(sources[0], FileImage):
            # Resizing an array is quicker than reading an entry.
            rows = (pair for pair in enumerate(extractor.features(sources, outputs)))
        else:
            rows = self._rows(extractor, sources, outputs)
        stores = {name: DiskArray(self.folder, len(sources)) for name in outputs}
        readable, errors = np.zeros(len(sources), bool), {}
        # `rows` holds locks, which must not outlive a failed write.
        with (
            closing(rows),
            files.writing_to(self.folder),
            progress.bar("Features", len(sources)) as bar,
        ):
            for index, row in rows:
                if isinstance(row, UnreadableImage):
                    errors[index] = row
                else:
                    readable[index] = True
                    for name, store in stores.items():
                        store.write(index, row[name])
                bar.update()
        arrays = {name: store.finished() for name, store in stores.items()}
        self.seconds += time.perf_counter() - start
        features = Features(arrays, np.flatnonzero(readable))
        return Extracted(features, [errors[index] for index in sorted(errors)])

    def _ensure_writable(self) -> None:
        """Move to a temporary folder if the cache can't be written, as in a read-only container."""
        try:
            (self.folder / "locks").mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder / "locks").close()
        except OSError as error:
            progress.say(
                f"The cache {self.folder} can't be written ({error.strerror}), so features are not "
                "kept. Set ONECLASS_CACHE_DIR to a writable folder to keep them."
            )
            self._stand_in = tempfile.TemporaryDirectory(prefix="oneclass-")
            self.folder = Path(self._stand_in.name)

    def _rows(
        self, extractor: Extractor, sources: Sequence[Source], outputs: Collection[str]
    ) -> Generator[tuple[int, Row | UnreadableImage], None, None]:
        """Read what is there and compute the rest, leaving to other processes what they hold."""
        folder = os.path.join(self.folder, files.fingerprint([_EDITION, extractor.digest])[:32])
        pending = deque(enumerate(_entry(folder, source) for source in sources))
        round_of_lanes = extractor.lanes * extractor.backbone.batch_size
        at_once = round_of_lanes * max(_AT_ONCE // round_of_lanes, 2)
        while pending:
            with ExitStack() as held:
                claimed = yield from self._read_or_claim(pending, outputs, held, at_once)
                yield from self._compute(extractor, sources, claimed, outputs)
            if pending and not claimed:
                time.sleep(0.05)

    def _read_or_claim(
        self, pending: deque[tuple[int, str]], outputs: Collection[str], held: ExitStack, most: int
    ) -> Generator[tuple[int, Row], None, dict[int, Path]]:
        """Yield the stored rows, and return the missing entries whose locks are now `held`."""

        @cache
        def acquire(stripe: str) -> bool:
            try:
                held.enter_context(FileLock(self.folder / "locks" / stripe).acquire(timeout=0))
            except Timeout:
                return False
            return True

        claimed: dict[int, Path] = {}
        for _ in range(len(pending)):
            index, path = pending.popleft()
            row = _read(path, outputs)
            if row is None and not acquire(Path(path).parent.name):
                pending.append((index, path))
            elif row := row or _read(path, outputs):  # the lock's last holder may have written it
                yield index, row
            else:
                claimed[index] = Path(path)
            if len(claimed) == most:
                break
        return claimed

    def _compute(
        self,
        extractor: Extractor,
        sources: Sequence[Source],
        claimed: dict[int, Path],
        outputs: Collection[str],
    ) -> Iterator[tuple[int, Row | UnreadableImage]]:
        """Compute and store what the entries lack. That may not take the network at all."""
        stored = {index: _read_each(str(path), outputs) for index, path in claimed.items()}
        wanted = {name for name in outputs for row in stored.values() if name not in row}
        whole = not any(map(maps.is_map, outputs))  # a pass for feature maps stops at the last one
        if whole and extractor.backbone.network and not extractor.backbone.spec.view:
            wanted |= {*_BY_THE_WAY}
        rows = extractor.features([sources[index] for index in claimed], wanted)
        for (index, path), row in zip(claimed.items(), rows, strict=True):
            source = sources[index]
            # An image edited since it was hashed must not be stored under its old content.
            if not isinstance(row, UnreadableImage) and source.hash_content() == source.digest:
                self._unchecked_bytes += sum(_write(f"{path}.{n}", row[n]) for n in wanted)
            yield index, row if isinstance(row, UnreadableImage) else stored[index] | row
        if self._unchecked_bytes > self.max_bytes / 10:
            self.trim()

    def trim(self) -> None:
        """Delete the entries that were used longest ago, until the cache is within its cap."""
        if not self._unchecked_bytes:
            return
        self._unchecked_bytes = 0
        entries = []
        for path in self.folder.glob("*/*/*"):
            with suppress(FileNotFoundError):  # another process trims too
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        total = sum(size for _, size, _ in entries)
        for used, size, path in sorted(entries):
            being_written = path.suffix == ".part" and time.time() - used < 3600
            if total > self.max_bytes and not being_written:
                path.unlink(missing_ok=True)
                total -= size


def _entry(folder: str, source: Source) -> str:
    name = source.digest if len(source.digest) == 64 else files.fingerprint(source.digest)
    return os.path.join(folder, name[:3], name[:40])


def _checksum(path: str, payload: bytes) -> bytes:
    return zlib.crc32(payload, zlib.crc32(os.path.basename(path).encode())).to_bytes(4)


def _read(stem: str, outputs: Collection[str]) -> Row | None:
    """Read an image's outputs, unless one is missing or damaged."""
    row = {}
    for name in outputs:
        path = f"{stem}.{name}"
        try:
            with open(path, "rb") as file:
                checksum, payload = file.read(4), file.read()
        except OSError:
            return None
        if not payload or checksum != _checksum(path, payload):
            return None
        with suppress(OSError):  # another user's entry can be read but not touched
            os.utime(path)
        row[name] = safetensors.numpy.load(payload)["output"]
    return row


def _read_each(stem: str, outputs: Collection[str]) -> Row:
    """Read those of an image's outputs that are there."""
    return {name: row[name] for name in outputs if (row := _read(stem, [name]))}


def _write(path: str, output: np.ndarray) -> int:
    payload = safetensors.numpy.save({"output": output})
    with files.atomic(Path(path), durable=False) as scratch:  # the checksum catches a lost write
        return scratch.write_bytes(_checksum(path, payload) + payload)
