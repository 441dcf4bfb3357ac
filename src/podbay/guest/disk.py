"""The writable disk, behind a device-mapper layer that can hold writes back and say where they have been.

Neither ext4 on the host nor Firecracker can tell which blocks of a raw file changed, so the guest's kernel counts the
writes to each area. A guest that lies about them spoils only its own snapshots.
"""

from __future__ import annotations

import fcntl
import os
import struct

DEVICE = "/dev/dm-0"

_HEADER = struct.Struct("=3I 3I i 3I Q 128s 129s 7x")
_CREATE, _SUSPEND, _LOAD, _MESSAGE = 3, 6, 9, 14
_SUSPENDED, _HAS_OUTPUT, _SKIP_FREEZE = 1 << 1, 1 << 16, 1 << 10
_SECTOR = 512
_MOST_AREAS = 16384
# Printing every area's counters would take a tenth of a second. A coarse set says which of the fine ones to print.
_COARSE, _FINE, _RATIO = 0, 1, 64

_control: list[int] = []


def _command(number: int, flags: int = 0, data: bytes = b"", targets: int = 0, room: int = 0) -> bytes:
    size = _HEADER.size + len(data) + room
    buffer = bytearray(_HEADER.pack(4, 0, 0, size, _HEADER.size, targets, 0, flags, 0, 0, 0, b"disk", b""))
    buffer += data + bytes(room)
    fcntl.ioctl(_control[0], 0xC138FD00 | number, buffer)
    _, _, _, end, start, _, _, flags, *_ = _HEADER.unpack_from(buffer)
    return bytes(buffer[start:end]).rstrip(b"\0") if flags & _HAS_OUTPUT else b""


def _message(text: str, room: int = 64) -> bytes:
    return _command(_MESSAGE, data=bytes(8) + text.encode() + b"\0", room=room)


def size() -> int:
    with open("/dev/vdb", "rb", buffering=0) as disk:
        return disk.seek(0, os.SEEK_END)


def attach() -> None:
    """Map the whole disk as it is now, and start counting."""
    if _control:
        for region in (_COARSE, _FINE):
            _message(f"@stats_delete {region}")
    else:
        _control.append(os.open("/dev/mapper/control", os.O_RDWR))
        _command(_CREATE)
    sectors, device = size() // _SECTOR, os.stat("/dev/vdb").st_rdev
    target = (
        struct.pack("=QQiI16s", 0, sectors, 0, 0, b"linear") + f"{os.major(device)}:{os.minor(device)} 0\0".encode()
    )
    _command(_LOAD, data=target, targets=1)
    resume()
    area = 2048 * -(-sectors // (2048 * _MOST_AREAS))
    for step in (area * _RATIO, area):
        _message(f"@stats_create - {step}")


def suspend() -> None:
    """Wait for the writes in flight, and hold back later ones."""
    _command(_SUSPEND, _SUSPENDED | _SKIP_FREEZE)


def resume() -> None:
    _command(_SUSPEND, _SKIP_FREEZE)


def take_changes() -> list[list[int]]:
    """The start and end in bytes of each stretch that was written since the last call."""
    stretches: list[list[int]] = []
    for coarse, _, _ in _written(_COARSE, 0, _MOST_AREAS // _RATIO):
        for _, start, end in _written(_FINE, coarse * _RATIO, _RATIO):
            if stretches and stretches[-1][1] == start:
                stretches[-1][1] = end
            else:
                stretches.append([start, end])
    return stretches


def _written(region: int, first: int, count: int) -> list[tuple[int, int, int]]:
    found = []
    for index, line in enumerate(_message(f"@stats_print_clear {region} {first} {count}", count * 200).splitlines()):
        area, _, _, _, _, writes, _ = line.split(None, 6)
        if writes != b"0":
            start, length = map(int, area.split(b"+"))
            found.append((index, start * _SECTOR, (start + length) * _SECTOR))
    return found
