"""The program that becomes a jail. It builds a network namespace, waits for its plan, and executes bubblewrap.

It is a process of its own because a threaded server cannot enter a user namespace, and it is started ahead of need
because none of the first part depends on the VM. It talks to `podbay.machine.jail` over its standard input.
"""

from __future__ import annotations

import fcntl
import marshal
import os
import resource
import socket
import stat
import struct
from contextlib import suppress
from typing import Any

from podbay import linux

TAP = "tap0"
TCP_PORT = 15001
SCRATCH = "/scratch"
INFO_DESCRIPTOR, TAP_DESCRIPTOR, FIRST_DESCRIPTOR = 3, 4, 5

_TUNSETIFF, _TUNSETPERSIST, _TUNSETOWNER = 0x400454CA, 0x400454CB, 0x400454CC
_TAP_FLAGS = 0x0002 | 0x1000 | 0x4000  # a tap, with no packet information and with virtio's header
_RTM_SETLINK, _REQUEST_WITH_ACK, _IFLA_AF_SPEC, _IFLA_INET_CONF = 19, 5, 26, 1
_DEVCONF_ARP_IGNORE, _ARP_SAME_SUBNET = 19, 2
_PR_SET_THP_DISABLE = 41
_NS_GET_USERNS = 0xB701
_CLONE_NEWNS, _MS_NOEXEC, _MS_REC, _MS_SLAVE = 0x20000, 8, 0x4000, 0x80000
# Far above real accounts and the ranges given to containers. A pid is unique among live jails, whoever started them.
_FIRST_UID = 1_900_000_000

# The tap is the only interface, so there is nowhere to forward to. These rules only steer the guest to the gateway.
_RULES = f"""
table inet podbay {{
    chain steer {{
        type nat hook prerouting priority dstnat
        meta nfproto ipv4 meta l4proto tcp redirect to :{TCP_PORT}
        meta nfproto ipv4 udp dport 53 redirect to :53
    }}
    chain admit {{
        type filter hook input priority filter; policy drop
        meta nfproto ipv4 tcp dport {TCP_PORT} accept
        meta nfproto ipv4 udp dport 53 accept
    }}
}}
"""


def is_privileged() -> bool:
    """Whether this is the machine's own root. The root of a container has too few ids to give each VMM one."""
    with open("/proc/self/uid_map") as file:
        return os.geteuid() == 0 and file.read().split() == ["0", "0", "4294967295"]


def uid_for(pid: int) -> int:
    return _FIRST_UID + pid


def cgroup_for(pid: int) -> str:
    return f"vm-{pid}"


def main(arguments: list[str]) -> None:
    cgroups, *nft = arguments
    control = socket.socket(fileno=0)
    try:
        if cgroups:
            _enter_cgroup(cgroups)
        tap = _enter_network(nft)
        _send_doors(control)
        message, descriptors, _, _ = socket.recv_fds(control, 2**17, 16)
        if message:
            _execute(marshal.loads(message), tap, descriptors)
    except OSError as error:
        with suppress(OSError):
            os.write(2, f"the jail could not be made: {error}\n".encode())
        os._exit(1)


def reopen(pid: list[str]) -> None:
    """Send new doors into the network of a running VMM, for a server that has adopted it."""
    network = os.open(f"/proc/{pid[0]}/ns/net", os.O_RDONLY)
    if not is_privileged():
        linux.check(linux.libc.setns(fcntl.ioctl(network, _NS_GET_USERNS), linux.CLONE_NEWUSER), "its user namespace")
    linux.check(linux.libc.setns(network, linux.CLONE_NEWNET), "its network namespace")
    _send_doors(socket.socket(fileno=0))


def _send_doors(control: socket.socket) -> None:
    """The two sockets at which all of the guest's traffic arrives. While nobody holds them, it is refused."""
    with (
        socket.create_server((linux.GATEWAY_ADDRESS, TCP_PORT), backlog=512) as connections,
        socket.socket(type=socket.SOCK_DGRAM) as queries,
    ):
        queries.bind((linux.GATEWAY_ADDRESS, 53))
        socket.send_fds(control, [b"doors"], [connections.fileno(), queries.fileno()])


def _enter_cgroup(parent: str) -> None:
    """Moving a process takes the kernel many milliseconds, so this too is done ahead of need."""
    for name in os.listdir(parent):
        pid = name.rpartition("-")[2]
        if pid.isdigit() and name == cgroup_for(int(pid)) and not os.path.exists(f"/proc/{pid}"):
            with suppress(OSError):
                os.rmdir(f"{parent}/{name}")
    own = f"{parent}/{cgroup_for(os.getpid())}"
    with suppress(FileNotFoundError):  # it would have the limits of an earlier VM
        os.rmdir(own)
    os.mkdir(own)
    linux.write_file(f"{own}/cgroup.procs", "0")


def _enter_network(nft: list[str]) -> int:
    if is_privileged():
        owner = uid_for(os.getpid())
        linux.check(linux.libc.unshare(linux.CLONE_NEWNET), "a network namespace")
    else:
        owner, uid, gid = 0, os.geteuid(), os.getegid()
        linux.check(linux.libc.unshare(linux.CLONE_NEWUSER | linux.CLONE_NEWNET), "a user namespace")
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1")):
            linux.write_file(f"/proc/self/{name}", text)
    with suppress(OSError):  # only for quiet: the rules drop IPv6 in any case
        linux.write_file("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1")
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, _TUNSETIFF, linux.interface_request(TAP, struct.pack("H", _TAP_FLAGS)))
    fcntl.ioctl(tap, _TUNSETOWNER, owner)
    fcntl.ioctl(tap, _TUNSETPERSIST, 1)
    _ignore_made_up_senders()
    linux.raise_interface(TAP, linux.GATEWAY_ADDRESS, linux.GATEWAY_MAC)
    if os.waitpid(os.posix_spawn(nft[0], [*nft, _RULES], {}), 0)[1]:
        raise OSError("nftables refused its rules; the kernel needs nf_tables, nft_chain_nat and nft_redir")
    return tap


def _ignore_made_up_senders() -> None:
    """Each sender that ARP answers takes a place in the neighbour table, whose limit the whole machine shares.

    This sets the tap's `arp_ignore` through netlink, since a container's /proc/sys is read-only.
    """
    body = struct.pack("I", _ARP_SAME_SUBNET)
    for kind in (_DEVCONF_ARP_IGNORE, _IFLA_INET_CONF, socket.AF_INET, _IFLA_AF_SPEC):
        body = struct.pack("HH", 4 + len(body), kind) + body
    body = struct.pack("4xI8x", socket.if_nametoindex(TAP)) + body
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(body), _RTM_SETLINK, _REQUEST_WITH_ACK) + body)
        if error := -struct.unpack_from("16xi", kernel.recv(4096))[0]:
            raise OSError(error, os.strerror(error), "the tap's arp_ignore")


def _furnish(folder: str, scratch_size: int, devices: list[str]) -> None:
    """Make the scratch folder and the VMM's own device nodes, on a tmpfs that no other process sees."""
    owner = uid_for(os.getpid()) if is_privileged() else 0
    linux.check(linux.libc.unshare(_CLONE_NEWNS), "a mount namespace")
    linux.mount("none", "/", flags=_MS_REC | _MS_SLAVE)
    options = f"size={max(scratch_size, 1)},nr_inodes=64,mode=700"
    linux.mount("scratch", folder, "tmpfs", linux.MS_NOSUID | _MS_NOEXEC, options)
    os.mkdir(folder + SCRATCH, 0o700)
    os.chown(folder + SCRATCH, owner, owner)
    for device in devices:
        node = f"{folder}/{os.path.basename(device)}"
        os.mknod(node, stat.S_IFCHR | 0o600, os.stat(device).st_rdev)
        os.chown(node, owner, owner)


def _execute(plan: dict[str, Any], tap: int, descriptors: list[int]) -> None:
    console, *passed = descriptors
    for path, value in plan["cgroup"].items():
        linux.write_file(path, value)
    if plan["furnish"]:
        _furnish(*plan["furnish"])
    if is_privileged():
        for path in plan["writable"]:
            os.chown(path, uid_for(os.getpid()), -1)
    for limit, value in plan["limits"].items():
        value = min(value, hard) if (hard := resource.getrlimit(limit)[1]) != resource.RLIM_INFINITY else value
        resource.setrlimit(limit, (value, value))
    # Huge pages would make an emulator's sparsely used buffers cost about 30 MiB more.
    linux.libc.prctl(_PR_SET_THP_DISABLE, int(not plan["huge_pages"]), 0, 0, 0)
    null = os.open("/dev/null", os.O_RDONLY)
    wanted = {0: null, 1: console, 2: console, INFO_DESCRIPTOR: 1, **dict(enumerate(passed, FIRST_DESCRIPTOR))}
    if plan["tap"]:
        wanted[TAP_DESCRIPTOR] = tap
    copies = {target: fcntl.fcntl(source, fcntl.F_DUPFD, 64) for target, source in wanted.items()}
    os.closerange(3, 64)
    for target, copy in copies.items():
        os.dup2(copy, target)
    os.closerange(64, 2**20)
    os.execve(plan["argv"][0], plan["argv"], {})
