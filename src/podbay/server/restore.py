"""Fills an empty state folder from a backup."""

from __future__ import annotations

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import zstandard

from podbay import home as state
from podbay.errors import Conflict, InvalidRequest, OperationFailed
from podbay.machine.builds import sync_file_system
from podbay.sandboxes.backup import FORMAT, MARK
from podbay.server.claim import locked

_DATABASE = "podbay.db"


def restore(source: Path, home: Path) -> None:
    state.create(str(home))
    with locked(home), source.open("rb") as file:
        if (home / _DATABASE).exists():
            raise Conflict(f"{home} is in use already; restore into an empty state folder, by way of PODBAY_HOME")
        shutil.rmtree(folder := home / ".restoring", ignore_errors=True)
        folder.mkdir()
        try:
            _unpack(file, folder)
            if not (folder / MARK).exists():
                raise InvalidRequest(f"{source} is not a backup of Podbay's")
            if (folder / MARK).read_text() != FORMAT:
                raise InvalidRequest(f"{source} was written by a later release of Podbay")
            (folder / MARK).unlink()
            # The database comes last, so a restore that was cut short can be run again.
            for entry in sorted(folder.iterdir(), key=lambda each: each.name == _DATABASE):
                if entry.name == _DATABASE:
                    sync_file_system(home)
                _move(entry, home / entry.name)
            sync_file_system(home)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _move(entry: Path, target: Path) -> None:
    """Settings that the operator has written for this host are kept, and so are images that it has prepared."""
    if entry.is_dir() and not entry.is_symlink() and target.is_dir():
        for each in entry.iterdir():
            _move(each, target / each.name)
    elif not (entry.name == "config.toml" and target.exists()):
        entry.replace(target)


def _unpack(file: BinaryIO, folder: Path) -> None:
    inflater = zstandard.ZstdDecompressor().decompressobj()
    argv = ["tar", "--extract", "--no-same-owner", "--same-permissions", "--directory", str(folder)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, bufsize=0) as tar:
        assert tar.stdin
        try:
            with suppress(BrokenPipeError):
                while not inflater.eof:
                    if not (piece := file.read(64 * 1024)):
                        raise InvalidRequest("the backup ends early")
                    tar.stdin.write(inflater.decompress(piece))
        except zstandard.ZstdError as error:
            raise InvalidRequest(f"the file is damaged, or is not a backup ({error})") from None
    if tar.returncode or not inflater.eof:
        raise OperationFailed("the backup could not be unpacked")
