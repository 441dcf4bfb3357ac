"""Mounts volumes, and passes the kernel's FUSE requests to the host, which is the file system.

One request is out at a time, and it is kept until its reply has come. So a mount outlives its stream: after a restore
or under a new server, the next stream starts with the request that the last left unanswered.
"""

from __future__ import annotations

import errno
import os
import struct
import threading
from contextlib import suppress

from podbay import linux, wire
from podbay.guest.link import Stream
from podbay.wire import Json

_REQUEST = struct.Struct("<IIQ")
_REPLY = struct.Struct("<IiQ")
_FORGET, _RELEASE, _RELEASEDIR, _INTERRUPT, _BATCH_FORGET = 2, 18, 29, 36, 42
# The host keeps nothing for an open file, and has finished a request by the time that an interrupt for it is read.
_ANSWERED_HERE = {_RELEASE: 0, _RELEASEDIR: 0, _INTERRUPT: -errno.ENOSYS}
_MNT_DETACH = 2
_BACKING = "/sys/class/bdi"

_mounts: dict[str, _Mount] = {}
_mounting = threading.Lock()
served = [0]
"""How many requests there have been, which is a sign of work."""


class _Mount:
    def __init__(self, path: str, read_only: bool) -> None:
        self.path, self.pending = path, b""
        self.turn = threading.Lock()
        self._buffer = memoryview(bytearray(wire.MAX_VOLUME_MESSAGE))
        os.makedirs(path, exist_ok=True)
        self._device = os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK)
        options = f"fd={self._device},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions"
        flags = linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOATIME | linux.MS_RDONLY * read_only
        before = set(os.listdir(_BACKING))
        try:
            linux.mount("volume", path, "fuse.podbay", flags, options)
        except OSError:
            os.close(self._device)
            raise
        for added in set(os.listdir(_BACKING)) - before:
            linux.write_file(f"{_BACKING}/{added}/read_ahead_kb", str(wire.MAX_VOLUME_DATA // 1024))

    def relay(self, stream: Stream) -> None:
        stream.note({"resent": bool(self.pending)})
        while True:
            self.pending = self.pending or self._next_request(stream)
            _, operation, unique = _REQUEST.unpack_from(self.pending)
            if operation in _ANSWERED_HERE:
                reply = [_REPLY.pack(_REPLY.size, _ANSWERED_HERE[operation], unique)]
            else:
                reply = _ask(stream, self.pending)
            self.pending = b""
            served[0] += 1
            if operation not in (_FORGET, _BATCH_FORGET):
                with suppress(FileNotFoundError):  # its caller has gone
                    os.writev(self._device, reply)

    def _next_request(self, stream: Stream) -> bytes:
        while True:
            try:
                return bytes(self._buffer[: os.readv(self._device, [self._buffer])])
            except BlockingIOError:
                stream.wait(readable=self._device)

    def close(self) -> None:
        """Whatever still uses it gets errors from now on."""
        os.close(self._device)


def _ask(stream: Stream, request: bytes) -> list[bytes]:
    for piece in wire.pieces(request):
        stream.send(wire.DATA, piece)
    reply = [stream.receive().payload]
    while sum(map(len, reply)) < _REPLY.unpack_from(reply[0])[0]:
        reply.append(stream.receive().payload)
    return reply


def serve(stream: Stream, request: Json) -> Json:
    """Make the mount that `key` names, or take it over. This ends when somebody unmounts it."""
    key = request["key"]
    with _mounting:
        mount = _mounts.get(key) or _mounts.setdefault(key, _Mount(request["path"], request["read_only"]))
    with mount.turn:
        try:
            mount.relay(stream)
        except OSError:
            _mounts.pop(key).close()
            raise
    return {}


def keep_only(keys: list[str]) -> None:
    """A copy of a sandbox starts with that sandbox's mounts, which need not be its own."""
    for key in _mounts.keys() - set(keys):
        with (mount := _mounts.pop(key)).turn:
            mount.close()
            linux.libc.umount2(mount.path.encode(), _MNT_DETACH)
