"""Writing files safely."""

import subprocess
import sys

import pytest

from oneclass.runtime import files

WRITER = """
import pathlib, sys
from oneclass.runtime import files
with files.atomic(pathlib.Path(sys.argv[1])) as scratch:
    scratch.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_a_replaced_file_keeps_its_mode_and_is_never_more_open(tmp_path, mode):
    path = tmp_path / "scores.csv"
    path.touch()
    path.chmod(mode)
    with files.atomic(path) as scratch:
        scratch.write_text("new")
        assert not scratch.stat().st_mode & 0o077
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


def test_a_killed_writers_scratch_file_goes_and_a_live_ones_stays(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path / "a"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        files.write_text(tmp_path / "b", "whole")
        assert len(list(tmp_path.glob(".*.part"))) == 1
        writer.kill()
    files.write_text(tmp_path / "b", "whole")
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


def test_a_full_disk_is_blamed_on_the_innermost_place_written_to(tmp_path):
    with (
        pytest.raises(OSError, match="cache") as caught,
        files.atomic(tmp_path / "scores.csv"),
        files.writing_to(tmp_path / "cache"),
    ):
        raise OSError(28, "No space left on device")
    assert caught.value.filename == str(tmp_path / "cache")
