"""From a bare kernel to a usable system: modules, the root file system, limits and the network."""

from __future__ import annotations

import fcntl
import os
import resource
import struct
from contextlib import suppress

from podbay import linux
from podbay.guest import cgroups, disk, identity, layers
from podbay.guest.link import Stream
from podbay.linux import MS_NODEV, MS_NOSUID, libc, mount, write_file
from podbay.wire import Json

_SYS_FINIT_MODULE = 313
_PR_SET_NAME = 15
_EXT4_IOC_RESIZE_FS = 0x40086610

_SPECIAL = [
    ("proc", "/proc", MS_NOSUID | MS_NODEV, ""),
    ("sysfs", "/sys", MS_NOSUID | MS_NODEV, ""),
    ("devtmpfs", "/dev", MS_NOSUID, "mode=755"),
    ("devpts", "/dev/pts", MS_NOSUID, "gid=5,mode=620,ptmxmode=666"),
    ("tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "size=50%"),
    ("mqueue", "/dev/mqueue", MS_NOSUID | MS_NODEV, ""),
    ("tmpfs", "/run", MS_NOSUID | MS_NODEV, "mode=755,size=10%"),
]

_MODULES = "/run/podbay"
# These hold overlays, whose upper layer cannot itself be on one.
_CONTAINER_STORES = ("docker", "containerd")

_SETTINGS = {
    "kernel/modprobe": f"{_MODULES}/bin/modprobe",
    "kernel/pid_max": "4194304",
    "kernel/threads-max": "1048576",
    "vm/overcommit_memory": "1",
    "kernel/hung_task_timeout_secs": "0",
    "fs/inotify/max_user_instances": "1024",
    "fs/inotify/max_user_watches": "262144",
    "net/ipv4/ping_group_range": "0 65535",
    "net/ipv4/ip_unprivileged_port_start": "0",
    "net/ipv6/conf/eth0/disable_ipv6": "1",
}

# Descriptors for what the new root hides: the two layers of the root, and the agent's own tools.
hidden: dict[str, int] = {}


def boot() -> None:
    libc.prctl(_PR_SET_NAME, b"podbay-agent")
    os.umask(0o022)
    resource.setrlimit(resource.RLIMIT_NOFILE, (65536, 1048576))
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.RLIM_INFINITY))
    _mount("devtmpfs", "/dev", "devtmpfs")
    _load_modules()
    first_boot = _enter_root()
    _offer_modules()
    for name, value in _SETTINGS.items():
        write_file(f"/proc/sys/{name}", value)
    linux.raise_interface("lo")
    linux.raise_interface("eth0", linux.GUEST_ADDRESS, router=linux.GATEWAY_ADDRESS)
    cgroups.prepare()
    identity.prepare(first_boot)


def grow_disk(stream: Stream, request: Json) -> Json:
    """Extend the file system over a disk that the host has made larger."""
    # The kernel learns the new size from an interrupt, a moment after the host has sent it.
    while disk.size() < request["size"]:
        stream.wait(0.005)
    disk.attach()
    fcntl.ioctl(hidden["disk"], _EXT4_IOC_RESIZE_FS, struct.pack("Q", request["size"] // 4096))
    return {}


def _mount(source: str, target: str, kind: str, flags: int = 0, options: str = "") -> None:
    os.makedirs(target, exist_ok=True)
    mount(source, target, kind, flags, options)


def _load_modules() -> None:
    for name in sorted(os.listdir("/modules")):
        with open(f"/modules/{name}", "rb") as module:
            linux.check(libc.syscall(_SYS_FINIT_MODULE, module.fileno(), b"", 0), name)
        os.unlink(f"/modules/{name}")


def _offer_modules() -> None:
    """The kernel loads what it needs from here by itself. The link is for an image's own `modprobe`."""
    _mount("/dev/vdc", _MODULES, "erofs", linux.MS_RDONLY | MS_NOSUID | MS_NODEV)
    own = f"/lib/modules/{os.uname().release}"
    with suppress(OSError):
        os.mkdir("/lib/modules")
    with suppress(OSError):
        os.symlink(f"{_MODULES}{own}", own)


def _offer_container_stores() -> None:
    """Give each a folder straight on the disk, unless that would hide files."""
    for name in _CONTAINER_STORES if os.path.isdir("/merged/var/lib") else ():
        source, target = f"/disk/{name}", f"/merged/var/lib/{name}"
        with suppress(OSError):
            for folder in (source, target):
                os.makedirs(folder, exist_ok=True)
            if not os.listdir(target):
                mount(source, target, flags=linux.MS_BIND)


def _enter_root() -> bool:
    """Make the sandbox's own disk, laid over the template's image, the root. Returns whether the disk is new."""
    lower = layers.mount_image("/image")
    disk.attach()
    _mount(disk.DEVICE, "/disk", "ext4", linux.MS_NOATIME, "noinit_itable")
    first_boot = not os.path.exists("/disk/files")
    for folder in ("/disk/files", "/disk/work"):
        os.makedirs(folder, exist_ok=True)
    options = f"lowerdir={lower},upperdir=/disk/files,workdir=/disk/work,redirect_dir=on,xino=on"
    _mount("overlay", "/merged", "overlay", linux.MS_NOATIME, options)
    _offer_container_stores()
    hidden["disk"] = os.open("/disk", os.O_RDONLY)
    hidden["image"] = os.open("/image", os.O_RDONLY)
    hidden["busybox"] = os.open("/usr/bin/busybox", os.O_RDONLY)
    os.chdir("/merged")
    mount(".", "/", flags=linux.MS_MOVE)
    os.chroot(".")
    for kind, target, flags, options in _SPECIAL:
        _mount(kind, target, kind, flags, options)
    os.makedirs("/etc", exist_ok=True)
    os.mkdir("/run/lock")
    os.chmod("/run/lock", 0o1777)
    os.symlink("/proc/self/fd", "/dev/fd")
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"/proc/self/fd/{number}", f"/dev/{name}")
    return first_boot
