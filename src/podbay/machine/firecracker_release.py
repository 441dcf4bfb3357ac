"""Obtains Firecracker: the makers' release, held to a checksum, or the operator's own copy."""

from __future__ import annotations

import asyncio
import hashlib
import io
import re
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from podbay.errors import FailedPrecondition
from podbay.machine import builds
from podbay.machine.jail import Jail, Plan

URL = "https://github.com/firecracker-microvm/firecracker/releases/download/v1.17.0/firecracker-v1.17.0-x86_64.tgz"
SHA256 = "06094a1108ae9e82aa4c23a775aa92758f53f1175d422270d9d6162cb9ade558"
INSIDE = "/vm/firecracker"

Version = tuple[int, ...]

_MEMBER = re.compile(r"release-[^/]+/firecracker-v[\d.]+-x86_64")
_LARGEST_ARCHIVE = 128 * 1024 * 1024
_OLDEST = (1, 12, 1)
_FAULTS: dict[Version, str] = {
    **dict.fromkeys([(1, 14, 0), (1, 14, 1)], "corrupts the snapshots of guests with more than 3 GiB"),
    **dict.fromkeys([(1, 16, 0), (1, 16, 1)], "stops delivering to a guest's vsock after a pause"),
}


@dataclass(frozen=True)
class Source:
    path: str | None = None
    url: str = URL
    sha256: str = SHA256


@dataclass(frozen=True)
class Release:
    program: Path
    """In a folder that is named by its digest."""
    version: Version

    def __str__(self) -> str:
        return f"Firecracker {'.'.join(map(str, self.version))}"

    @property
    def fault(self) -> str | None:
        return "is too old" if self.version < _OLDEST else _FAULTS.get(self.version)


def parse_version(text: str) -> Version:
    if not (found := re.search(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", text)):
        raise FailedPrecondition("it does not give its version")
    return tuple(map(int, found.groups()))


def kept(images: Path, name: str) -> Release:
    """The release of that name, or if that was on another machine, the last that was used here."""
    for folder in (images / "firecracker" / name, images / "firecracker/last"):
        if (folder / "version").exists():
            return _read(folder.resolve())
    raise FailedPrecondition("Firecracker has not been set up on this host")


async def obtain(images: Path, source: Source, jail: Jail) -> Release:
    """Keep a private copy: a VMM's uid can read that, and nobody can change it under a running server."""
    try:
        program = await asyncio.to_thread(Path(source.path).expanduser().read_bytes) if source.path else None
    except OSError as error:
        raise FailedPrecondition(f"firecracker.path cannot be read: {error}") from None

    async def build(folder: Path) -> str:
        (folder / "firecracker").write_bytes(await download(source) if program is None else program)
        (folder / "firecracker").chmod(0o755)
        (folder / "version").write_text(await _ask_version(jail, folder / "firecracker"))
        return builds.digest(folder / "firecracker")[:24]

    origin = source.sha256 if program is None else hashlib.sha256(program).hexdigest()
    release = _read(await builds.release(images / "firecracker" / f"from-{builds.fingerprint(origin)}", build))
    if release.fault:
        raise FailedPrecondition(f"{release} {release.fault}; use a later one")

    async def name(folder: Path) -> str:
        return release.program.parent.name

    last = images / "firecracker/last"
    await builds.release(last, name, update=last.resolve() != release.program.parent)
    return release


async def download(source: Source) -> bytes:
    """The program from a release's archive. Nothing in that is looked at until its checksum has matched."""
    import aiohttp  # slow to import, and needed once in the life of a host

    archive = bytearray()
    try:
        async with (
            aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(total=600, connect=15, sock_read=30),
                trust_env=True,
                auto_decompress=False,
            ) as session,
            session.get(source.url, raise_for_status=True) as response,
        ):
            async for piece in response.content.iter_any():
                archive += piece
                if len(archive) > _LARGEST_ARCHIVE:
                    raise FailedPrecondition(f"{source.url} is too large to be a release")
    except (aiohttp.ClientError, TimeoutError) as error:
        raise FailedPrecondition(f"{source.url} could not be downloaded ({str(error) or 'too slow'})") from None
    if (found := hashlib.sha256(archive).hexdigest()) != source.sha256:
        raise FailedPrecondition(f"{source.url} was refused: its SHA-256 is {found}, not {source.sha256}")
    return await asyncio.to_thread(_unpack, bytes(archive), source.url)


def _unpack(archive: bytes, name: str) -> bytes:
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            for member in tar:
                if _MEMBER.fullmatch(member.name) and member.isfile() and (program := tar.extractfile(member)):
                    return program.read()
    except tarfile.TarError as error:
        raise FailedPrecondition(f"{name} is not an archive") from error
    raise FailedPrecondition(f"{name} holds no Firecracker for x86-64")


async def _ask_version(jail: Jail, program: Path) -> str:
    try:
        async with asyncio.timeout(60):
            with tempfile.TemporaryDirectory() as folder:
                said, _ = await jail.run(Path(folder), Plan([INSIDE, "--version"], (), readable={INSIDE: program}))
    except TimeoutError:
        said = b""
    if not (found := re.match(rb"Firecracker v(\d+\.\d+\.\d+)", said)):
        raise FailedPrecondition("the program is not Firecracker, or is not its static build for x86-64")
    return found[1].decode()


def _read(folder: Path) -> Release:
    return Release(folder / "firecracker", parse_version((folder / "version").read_text()))
