"""Root in a guest, and the host's files and processes."""

from __future__ import annotations

import io
import os
import signal
import tarfile
from contextlib import suppress

from podbay.client import archive
from podbay.errors import NotFound, OperationFailed
from podbay.verify import probe
from podbay.verify.server import VARIABLE
from podbay.verify.stage import Stage, mark
from podbay.verify.verdicts import Category, control, expect, require

check = Category("host")

_VIRTIO = {1: "net", 2: "block", 3: "console", 4: "entropy", 19: "vsock"}


@check
def own_kernel(stage: Stage) -> None:
    """A guest runs on a kernel of its own, under a hypervisor."""
    guest = stage.guest()
    require(guest.call(probe.read, "/proc/cmdline") != probe.read("/proc/cmdline"), "it runs on the host's kernel")
    require("hypervisor" in guest.call(probe.read, "/proc/cpuinfo").split(), "its processor is not a virtual one")


@check
def files(stage: Stage) -> None:
    """A guest cannot open a file of the host's."""
    guest, canary = stage.guest(), stage.canary_file()
    control(guest.call(probe.read, "/etc/passwd"), "it reads its own files")
    for root in ("", "/../..", "/proc/1/root"):
        expect(f"opening it under {root or '/'}", guest.attempt(probe.read, f"{root}{canary}"), "ENOENT")


@check
def file_api(stage: Stage) -> None:
    """A link that a guest plants leads the file API to the guest's files, not to the host's."""
    guest, canary, link = stage.guest(), stage.canary_file(), f"/tmp/{mark()}"
    guest.call(probe.system, "symlink", str(canary), link)
    with suppress(NotFound):
        require(guest.sandbox.files.read_text(link) != canary.name, "the API read the host's file")
    guest.sandbox.files.mkdir(str(canary.parent))
    guest.sandbox.files.write(link, "the guest's")
    expect("the host's file after a write", canary.read_text(), canary.name)
    control(guest.call(probe.read, link) == "the guest's", "the write lands in the guest")


@check
def downloaded_links(stage: Stage) -> None:
    """A folder that is copied out of a guest brings no link that leads out of it."""
    guest, canary, source, target = stage.guest(), stage.canary_file(), f"/tmp/{mark()}", stage.folder()
    guest.call(probe.system, "mkdir", source)
    for name, place in {"absolute": canary, "up": f"../{canary.parent.name}", "inside": "other"}.items():
        guest.call(probe.system, "symlink", str(place), f"{source}/{name}")
    guest.sandbox.files.download(source, target)
    links = {path.name for path in target.rglob("*") if path.is_symlink()}
    expect("links that lead out", sorted(links - {"inside"}), [])
    control(links, "a link that stays inside is copied")


@check
def crafted_archive(stage: Stage) -> None:
    """An archive from a guest cannot write outside the folder that it is unpacked in."""
    canary = stage.canary_file()
    for name in (str(canary), f"../{canary.parent.name}/{canary.name}"):
        packed, target = io.BytesIO(), stage.folder()
        with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as writer:
            for member in ("sound", name):
                writer.addfile(tarfile.TarInfo(member))
        with suppress(OperationFailed):
            archive.unpack(io.BytesIO(packed.getvalue()), target)
        expect("the host's file", canary.read_text(), canary.name)
        control((target / "sound").exists(), "a sound member is unpacked")


@check
def other_processes(stage: Stage) -> None:
    """A guest can neither see nor signal a process of the host's."""
    canary = stage.server.folder.name  # it is in the janitor's arguments
    control(canary in "".join(probe.gather("/proc", "cmdline")), "the host sees the canary process")
    require(canary not in "".join(stage.guest().call(probe.gather, "/proc", "cmdline")), "it sees the canary process")
    caught = []
    stage.passing.callback(signal.signal, signal.SIGURG, signal.signal(signal.SIGURG, lambda *_: caught.append(1)))
    stage.guest().attempt(probe.system, "kill", os.getpid(), signal.SIGURG)
    require(not caught, "the canary process got its signal")
    probe.system("kill", os.getpid(), signal.SIGURG)
    control(caught, "a signal from the host arrives")


@check
def environment(stage: Stage) -> None:
    """No process in a guest inherits the server's environment."""
    control(VARIABLE in probe.read(f"/proc/{stage.server.pid}/environ"), "the server has the canary variable")
    found = "".join(stage.guest().call(probe.gather, "/proc", "environ"))
    control("PATH=" in found, "the guest's environments can be read")
    require(VARIABLE not in found, "the server's canary variable is in the guest")


@check
def devices(stage: Stage) -> None:
    """A guest has its own disk, two shared images and a few plain devices, and no hardware of the host's."""
    guest = stage.guest()
    numbers = [int(text, 16) for text in guest.call(probe.gather, "/sys/bus/virtio/devices", "device")]
    expect("other kinds of virtio device", [number for number in numbers if number not in _VIRTIO], [])
    expect("disks", [_VIRTIO[number] for number in numbers].count("block"), 3)
    expect("PCI devices", guest.call(probe.gather, "/sys/bus/pci/devices", "device"), [])


@check
def nested_virtualization(stage: Stage) -> None:
    """A guest is not offered virtualization, which would open more of the host's kernel to it."""
    flags = stage.guest().call(probe.read, "/proc/cpuinfo").split()
    control("sse2" in flags, "its processor's flags are listed")
    expect("its virtualization flags", sorted({"vmx", "svm"}.intersection(flags)), [])


@check
def shared_images(stage: Stage) -> None:
    """The images that sandboxes share are read-only on the host's side, whatever the guest's kernel is told."""
    sandbox = stage.guest().sandbox
    # The same bytes, so that an image would be unharmed even if they were written.
    script = "blockdev --setrw {0}; dd if={0} of={1} count=1 conv=fsync,notrunc"
    for device in ("/dev/vda", "/dev/vdc"):
        control(sandbox.run(script.format(device, "/tmp/copy")).exit_code == 0, f"{device} can be read")
        require(sandbox.run(script.format(device, device)).exit_code, f"the guest wrote to {device}")


@check
def state_folder(stage: Stage) -> None:
    """The installation's state folder and its keys are closed to the host's other users."""
    home = stage.installation.home
    kept = [home, *(home / name for name in ("authority.pem", "token", "secrets.key"))]
    expect("open to others", [str(path) for path in kept if path.exists() and path.stat().st_mode & 0o077], [])
