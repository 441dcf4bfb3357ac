"""The template's read-only image: one EROFS, or a header and a stack of them, as `templates/images.py` lays it out."""

from __future__ import annotations

import ctypes
import fcntl
import os
import struct

from podbay.linux import MS_RDONLY, mount

DEVICE = "/dev/vda"
_BLKPG, _ADD_PARTITION = 0x1269, 1


def mount_image(target: str) -> str:
    """Show the whole image at `target`. Returns its layers as overlay's `lowerdir` takes them."""
    os.makedirs(target, exist_ok=True)
    with open(DEVICE, "rb") as image:
        if not image.readline(64).startswith(b"podbay image"):
            mount(DEVICE, target, "erofs", MS_RDONLY)
            return target
        places = [map(int, place.split(b"+")) for place in image.readline().split()]
    layers = [mount_layer(number, *place) for number, place in enumerate(places, 1)]
    # An overlay that has no upper layer needs two lower ones.
    while len(layers) < 2:
        os.makedirs(empty := f"/l/empty{len(layers)}")
        mount("tmpfs", empty, "tmpfs", MS_RDONLY, "mode=755")
        layers.insert(0, empty)
    mount("overlay", target, "overlay", MS_RDONLY, f"lowerdir={':'.join(reversed(layers))},redirect_dir=on")
    return ":".join(reversed(layers))


def mount_layer(number: int, start: int, size: int) -> str:
    """A partition makes a device of any stretch of a disk. The path is short since all go into one page of options."""
    partition = ctypes.create_string_buffer(struct.pack("qqi128x4x", start, size, number))
    with open(DEVICE, "rb", buffering=0) as image:
        fcntl.ioctl(image, _BLKPG, struct.pack("iiiP", _ADD_PARTITION, 0, len(partition), ctypes.addressof(partition)))
    os.makedirs(folder := f"/l/{number}")
    mount(f"{DEVICE}{number}", folder, "erofs", MS_RDONLY)
    return folder
