"""Folders that are built once, appear whole or not at all, and never change afterwards."""

from __future__ import annotations

import asyncio
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from podbay.linux import check, libc, sync_path

Report = Callable[[str], None]
"""Tells the user what a long job is doing."""


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def digest(*files: Path) -> str:
    total = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: total)
    return total.hexdigest()


async def once(target: Path, build: Callable[[Path], Awaitable[object]]) -> Path:
    """Build `target` unless it exists. Of two callers at once, in any processes, one builds and the other waits."""
    if not target.exists():
        async with _workshop(target) as folder:
            if not target.exists():
                await build(folder)
                await asyncio.to_thread(_publish, folder, target)
    return target


async def release(pointer: Path, build: Callable[[Path], Awaitable[str]], *, update: bool = False) -> Path:
    """Like `once`, for a recipe whose result changes with time. `build` names the result, and `pointer` links to it."""
    if update or not pointer.exists():
        async with _workshop(pointer) as folder:
            if update or not pointer.exists():
                target = pointer.with_name(await build(folder))
                if not target.exists():
                    await asyncio.to_thread(_publish, folder, target)
                link = folder.with_name(f"{folder.name}.link")
                link.symlink_to(target.name)
                link.replace(pointer)
    return pointer.resolve()


@asynccontextmanager
async def _workshop(target: Path) -> AsyncIterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{target.name}.partial-"
    with target.with_name(f".{target.name}.lock").open("w") as lock:
        while not _try_lock(lock.fileno()):
            await asyncio.sleep(0.05)
        for stale in target.parent.glob(f"{prefix}*"):
            await asyncio.to_thread(shutil.rmtree, stale, ignore_errors=True)
        # A fresh name each time: a tool left behind by a killed server may still be writing to the last one.
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
        folder.chmod(0o755)
        try:
            yield folder
        finally:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def sync_file_system(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        check(libc.syncfs(descriptor), str(folder))
    finally:
        os.close(descriptor)


def _publish(folder: Path, target: Path) -> None:
    sync_file_system(folder)
    folder.rename(target)
    sync_path(target.parent)
