"""Container images that are made for the tests, and the forms that they come in."""

import gzip
import hashlib
import io
import json
import subprocess
import tarfile
from functools import cache
from pathlib import Path

import zstandard

from podbay.machine import kit
from tests.rig import IMAGES

MANIFEST, INDEX = "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json"
_PACKING = {"": bytes, "+gzip": lambda data: gzip.compress(data, 1, mtime=0), "+zstd": zstandard.compress}


def member(name, data=b"", *, kind=tarfile.REGTYPE, mode=0o644, owner=(0, 0), to="", xattrs=None):
    info = tarfile.TarInfo(name)
    info.type, info.mode, (info.uid, info.gid), info.linkname, info.size = kind, mode, owner, to, len(data)
    info.mtime, info.pax_headers = 1_600_000_000, {f"SCHILY.xattr.{key}": each for key, each in (xattrs or {}).items()}
    return info, data


def folder(name, mode=0o755, **more):
    return member(name, kind=tarfile.DIRTYPE, mode=mode, **more)


def link(name, to):
    return member(name, kind=tarfile.SYMTYPE, mode=0o777, to=to)


def hard_link(name, to):
    return member(name, kind=tarfile.LNKTYPE, to=to)


def tar(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


@cache
def busybox():
    """A shell and the usual tools, with no C library and no Python."""
    program = kit.installed(IMAGES).root / "usr/bin/busybox"
    applets = subprocess.check_output([program, "--list"], text=True).split()
    return tar(
        *map(folder, ["usr", "usr/bin", "etc", "root", "home"]),
        folder("tmp", 0o1777),
        link("bin", "usr/bin"),
        member("usr/bin/busybox", program.read_bytes(), mode=0o755),
        *(link(f"usr/bin/{name}", "busybox") for name in applets if name != "busybox"),
        member("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:500:600::/home/app:/bin/sh\n"),
        member("etc/group", b"root:x:0:\napp:x:600:\nstaff:x:50:app\n"),
        member("etc/profile", b"PATH=/usr/bin\nfor each in /etc/profile.d/*.sh; do [ -r $each ] && . $each; done\n"),
        link("etc/resolv.conf", "/run/resolver/resolv.conf"),
    )


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Image:
    """Its layers are packed in each of the three ways in turn."""

    def __init__(self, *layers, architecture="amd64", **config):
        self.blobs, self.layers, self.platform = {}, layers, {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [*map(digest, layers)]}
        self.config = json.dumps({**self.platform, "config": config, "rootfs": rootfs}).encode()
        packings = (["+gzip", "+zstd", ""] * len(layers))[: len(layers)]
        described = [
            self._add(_PACKING[packing](layer), f"application/vnd.oci.image.layer.v1.tar{packing}")
            for layer, packing in zip(layers, packings, strict=True)
        ]
        config = self._add(self.config, "application/vnd.oci.image.config.v1+json")
        self.manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": described})
        self.descriptor = self._add(self.manifest.encode(), MANIFEST) | {"platform": self.platform}

    def _add(self, data, media_type):
        self.blobs[digest(data)] = data
        return {"mediaType": media_type, "digest": digest(data), "size": len(data)}

    def write_layout(self, path: Path, tag):
        (path / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        for name, data in self.blobs.items():
            (path / "blobs" / name.replace(":", "/")).write_bytes(data)
        earlier = json.loads((path / "index.json").read_text())["manifests"] if (path / "index.json").exists() else []
        entry = self.descriptor | {"annotations": {"org.opencontainers.image.ref.name": tag}}
        (path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [*earlier, entry]}))
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def saved(self):
        """As `docker save` wrote it before Docker 25."""
        paths = [f"{number}/layer.tar" for number in range(len(self.layers))]
        listing = [{"Config": "config.json", "RepoTags": ["saved:1"], "Layers": paths}]
        files = {"manifest.json": json.dumps(listing).encode(), "config.json": self.config}
        return tar(*(member(name, data) for name, data in (files | dict(zip(paths, self.layers, strict=True))).items()))
