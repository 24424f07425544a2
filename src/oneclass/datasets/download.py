"""Fetching public datasets."""

import errno
import hashlib
import shutil
import tarfile
import urllib.request
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

from oneclass.errors import OneClassError, first_line
from oneclass.runtime import files


def download(url: str, checksum: str, folder: Path) -> Path:
    """Fetch `url` into `folder`, once among concurrent jobs. `checksum` is `<algorithm>:<hex>`."""
    path = folder / url.rpartition("/")[2]
    algorithm, expected = checksum.split(":")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".download.lock"):
        if path.exists():
            return path
        with files.atomic(path) as scratch, scratch.open("w+b") as file:
            try:
                with urllib.request.urlopen(url, timeout=30) as response:
                    bar = tqdm.wrapattr(response, "read", total=response.length, desc=path.name)
                    with bar as stream:
                        shutil.copyfileobj(stream, file)
            except (OSError, HTTPException) as error:
                if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                    raise  # the disk is at fault, and not the network
                raise OneClassError(
                    f"Could not download {url} ({first_line(error)}). Put the file into {folder} "
                    "yourself, or name the folder that has it with dataset.root=DIR."
                ) from error
            file.seek(0)
            if hashlib.file_digest(file, algorithm).hexdigest() != expected:
                raise OneClassError(f"{url} arrived with the wrong checksum. Try again later.")
    return path


def unpack(archive: Path, folder: Path) -> None:
    """Extract a tar archive's plain files into `folder`, and nothing outside it."""
    with tarfile.open(archive) as tar:
        try:
            tar.extractall(folder, (member for member in tar if member.isfile()), filter="data")
        except tarfile.FilterError:
            raise OneClassError(f"{archive} would write outside its folder. Delete it.") from None
