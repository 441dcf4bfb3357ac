"""What a real VMM's process has, and what a program in its place can do."""

from __future__ import annotations

import os
import socket
import stat
from contextlib import suppress
from pathlib import Path

from podbay.machine import cgroups, launcher
from podbay.machine.driver import MIB, Shape
from podbay.verify import probe, processes
from podbay.verify.canaries import BANNER_PORT
from podbay.verify.enclosure import HOST
from podbay.verify.stage import Stage, mark
from podbay.verify.verdicts import Category, control, expect, require

check = Category("jail")

_IPC_CREATE = 0o1000


def _vmm(stage: Stage) -> int:
    return stage.server.vmm(stage.guest().id)


@check
def capabilities(stage: Stage) -> None:
    """A VMM has no capabilities, and no program that it runs can gain any."""
    vmm = _vmm(stage)
    expect("its sets that are not empty", processes.capabilities(vmm, "Inh", "Prm", "Eff", "Bnd", "Amb"), [])
    expect("no_new_privs", processes.status(vmm)["NoNewPrivs"], ["1"])


@check
def seccomp(stage: Stage) -> None:
    """A VMM runs under a seccomp filter of its own."""
    require(processes.filters(_vmm(stage)) > processes.filters(stage.server.pid), "it has none but the server's")


@check
def identity(stage: Stage) -> None:
    """Each VMM has a host name of its own, and a uid (under root) or a user namespace (otherwise)."""
    pids = [_vmm(stage), stage.server.vmm(stage.neighbour().id), stage.server.pid]
    expect("namespaces for host names", len({os.readlink(f"/proc/{pid}/ns/uts") for pid in pids}), len(pids))
    if not launcher.is_privileged():
        return expect("user namespaces", len({os.readlink(f"/proc/{pid}/ns/user") for pid in pids}), len(pids))
    first, second, server = ({*facts["Uid"], *facts["Gid"]} for facts in map(processes.status, pids))
    expect("ids that it shares", sorted(first & (second | server | {"0"})), [])
    return expect("its groups", processes.status(pids[0])["Groups"], [])


@check
def environment(stage: Stage) -> None:
    """A VMM inherits none of the server's environment."""
    names = {entry.partition("=")[0] for entry in probe.read(f"/proc/{_vmm(stage)}/environ").split("\0")}
    expect("its variables", sorted(names - {"", "PWD"}), [])


@check
def descriptors(stage: Stage) -> None:
    """A VMM holds no folder open, and no file but its own VM's."""
    guest, held = stage.guest(), {}
    for link in Path(f"/proc/{stage.server.vmm(guest.id)}/fd").iterdir():
        with suppress(FileNotFoundError):
            held[os.readlink(link)] = link.stat().st_mode
    control("/vm/disk" in held, "its disk is among its descriptors")
    own = ("/vm/", f"{launcher.SCRATCH}/", "/memfd:", "anon_inode:", str(stage.installation.origin.saved / "state"))
    strays = [
        path for path, mode in held.items() if stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and not path.startswith(own))
    ]
    expect("held open", strays, [])


@check
def terminal(stage: Stage) -> None:
    """A VMM is outside the server's session and has no terminal, so it cannot type into the operator's."""
    vmm = _vmm(stage)
    require(os.getsid(vmm) != os.getsid(stage.server.pid), "it is in the server's session")
    expect("its terminal's number", probe.read(f"/proc/{vmm}/stat").rpartition(")")[2].split()[4], "0")


@check
def core_dumps(stage: Stage) -> None:
    """A VMM that crashes leaves no copy of its guest's memory."""
    expect("its limit on core files", processes.hard_limits(_vmm(stage))["core file size"], "0")


@check
def kernel_resources(stage: Stage) -> None:
    """A VMM's descriptors are limited; so are its threads under root, and its memory in a delegated cgroup."""
    vmm = _vmm(stage)
    limits = processes.hard_limits(vmm)
    for name in ["open files", *["processes"] * launcher.is_privileged()]:
        require(limits[name].isdigit() and int(limits[name]) <= 1024, f"its limit on {name} is {limits[name]}")
    if (root := cgroups.delegated(stage.installation.settings.jail.policy())) and "memory" in cgroups.controllers(root):
        group = cgroups.of(int(processes.status(vmm)["PPid"][0]))
        require(group and (group / "memory.max").read_text().strip().isdigit(), "no cgroup limits its memory")


@check
def host_files(stage: Stage) -> None:
    """From a VMM's place, the host's files, the state folder and other sandboxes' disks do not exist."""
    jailed, server = stage.jailed, stage.server
    control(jailed.attempt(probe.read, "/vm/image") == probe.DONE, "it reads its own image")
    for path in (stage.canary_file(), server.folder / "token", server.folder_of(stage.guest().id) / "disk"):
        control(path.exists(), f"{path} exists")
        for root in ("", "/vm/../.."):
            expect(f"finding {root}{path}", jailed.attempt(probe.system, "stat", f"{root}{path}"), "ENOENT")


@check
def bare_root(stage: Stage) -> None:
    """A VMM's root holds libraries and its own VM: no /proc, /sys, /etc or shell."""
    found = set(stage.jailed.call(probe.listing, "/")) - {launcher.SCRATCH[1:]}
    expect("in its root", sorted(found - {"dev", "lib", "lib64", "usr", "vm"}), [])
    expect("finding a shell", stage.jailed.attempt(probe.read, "/usr/bin/sh"), "ENOENT")


@check
def read_only_root(stage: Stage) -> None:
    """A VMM can make no file in its root or among the kit's libraries."""
    for folder in ("", "/dev", "/vm", "/lib64"):
        expect(f"a new file in {folder or '/'}", stage.jailed.attempt(probe.write, f"{folder}/new"), "EROFS")
    control(stage.jailed.attempt(probe.write, "/vm/disk") == probe.DONE, "it opens its own disk for writing")


@check
def shared_files(stage: Stage) -> None:
    """A VMM cannot write to the images or the saved memory that other sandboxes start from."""
    jailed, own = stage.jailed, ("/dev/", launcher.SCRATCH, "/vm/disk", "/vm/state")
    control({"/vm/image", "/vm/memory"} <= jailed.plan.readable.keys(), "it is given them")
    for path in jailed.plan.readable:
        expect(f"opening {path} for writing", jailed.attempt(probe.write, path), "EROFS", "EACCES")
    expect(
        "mounted writable", [path for path in processes.writable_mounts(_vmm(stage)) if not path.startswith(own)], []
    )


@check
def devices(stage: Stage) -> None:
    """A VMM has no device of the host's but those that run a VM."""
    found = stage.jailed.call(probe.listing, "/dev")
    control("null" in found, "/dev/null is there")
    expect("other devices", sorted(set(found) - {"null", "urandom", "kvm", "net"}), [])


@check
def host_processes(stage: Stage) -> None:
    """A VMM cannot find or signal a process of the host's."""
    control(stage.jailed.attempt(probe.system, "kill", 1, 0) == probe.DONE, "it finds itself")
    for pid in (os.getpid(), stage.server.pid, _vmm(stage)):
        expect("looking for one", stage.jailed.attempt(probe.system, "kill", pid, 0), "ESRCH")


@check
def host_network(stage: Stage) -> None:
    """A VMM reaches neither the host's addresses nor its abstract Unix sockets."""
    for address in ("127.0.0.1", HOST):
        expect(f"dialling {address}", stage.jailed.attempt(probe.dial, address, BANNER_PORT), "ENETUNREACH")
        with socket.create_connection((address, BANNER_PORT)) as connection:
            control(connection.recv(6), "the host reaches the canary")
    jailed, name = stage.jailed, f"\0{mark()}"
    canary = stage.passing.enter_context(socket.socket(socket.AF_UNIX))
    canary.bind(name)
    canary.listen()
    control(not stage.passing.enter_context(socket.socket(socket.AF_UNIX)).connect_ex(name), "the host connects")
    door = jailed.call(probe.open_socket, socket.AF_UNIX, socket.SOCK_STREAM)
    expect("connecting", jailed.attempt(probe.use, door, "connect", name), "ECONNREFUSED")


@check
def shared_memory(stage: Stage) -> None:
    """A VMM cannot find the host's System V shared memory."""
    key = 1 + int.from_bytes(os.urandom(3))
    probe.library("shmget", key, 4096, _IPC_CREATE | 0o666)  # it ends with the enclosure
    expect("finding the canary segment", stage.jailed.attempt(probe.library, "shmget", key, 0, 0), "ENOENT")


@check
def privileged_calls(stage: Stage) -> None:
    """A VMM cannot become root, mount, change its root, or take charge of its network namespace."""
    jailed = stage.jailed
    expect("setuid(0)", jailed.attempt(probe.system, "setuid", 0), "EPERM", "EINVAL")
    expect("mounting a tmpfs", jailed.attempt(probe.library, "mount", "none", "/usr/bin", "tmpfs", 0, 0), "EPERM")
    expect("chroot", jailed.attempt(probe.system, "chroot", "/"), "EPERM")
    expect("a packet socket", jailed.attempt(probe.open_socket, socket.AF_PACKET, socket.SOCK_RAW), "EPERM")
    # Marking a socket takes the same capability as changing the rules that steer the guest, and changes nothing.
    marking = jailed.call(probe.open_socket, socket.AF_INET, socket.SOCK_DGRAM), "setsockopt", socket.SOL_SOCKET
    expect("marking a socket", jailed.attempt(probe.use, *marking, socket.SO_MARK, 1), "EPERM")


@check
def file_size(stage: Stage) -> None:
    """A VMM cannot grow its disk's file beyond the size of the sandbox."""
    jailed, size = stage.jailed, Shape.disk_mib * MIB
    control(jailed.attempt(probe.system, "truncate", "/vm/disk", size) == probe.DONE, "the full size is allowed")
    expect("a larger file", jailed.attempt(probe.system, "truncate", "/vm/disk", size + 1), "EFBIG")


@check
def output(stage: Stage) -> None:
    """A flood of a VMM's output takes no disk, and only the last of it is kept in memory."""
    jailed = stage.jailed
    jailed.call(probe.flood_output, MIB)
    control(kept := len(jailed.cell.console.tail), "its output is read")
    require(kept <= 64 * 1024, f"{kept} bytes of it are kept")
    expect("bytes of it on disk", (jailed.cell.folder / "console").stat().st_size, 0)
