"""What the host's kernel says of its processes."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path


def status(pid: int | str) -> dict[str, list[str]]:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    return {line.partition(":")[0]: line.split()[1:] for line in lines}


def is_alive(pid: int | str) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError):
        return status(pid)["State"][0] != "Z"
    return False


def capabilities(pid: int | str, *sets: str) -> list[str]:
    """Those of the named sets that are not empty."""
    return [name for name in sets if int(status(pid)[f"Cap{name}"][0], 16)]


def filters(pid: int | str) -> int:
    """How many seccomp filters it has. Before Linux 5.9 that is known only as none or some."""
    facts = status(pid)
    return int(facts.get("Seccomp_filters", facts["Seccomp"])[0])


def hard_limits(pid: int) -> dict[str, str]:
    return dict(re.findall(r"Max ([a-z ]+?)  +\w+ +(\w+)", Path(f"/proc/{pid}/limits").read_text()))


def writable_mounts(pid: int | str) -> set[str]:
    mounts = [line.split() for line in Path(f"/proc/{pid}/mountinfo").read_text().splitlines()]
    return {mount[4] for mount in mounts if mount[5].startswith("rw")}


def packets_received(pid: int) -> dict[str, int]:
    """For each interface of its network namespace."""
    lines = re.findall(r"(\S+): *\d+ +(\d+)", Path(f"/proc/{pid}/net/dev").read_text())
    return {name: int(count) for name, count in lines}


def descendants(pid: int) -> list[int]:
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            for child in map(int, children.read_text().split()):
                found += [child, *descendants(child)]
    return found


def gateway_under(pid: int) -> Path | None:
    """The /proc folder of the Python process inside the gateway's jail."""
    for process in (Path(f"/proc/{each}") for each in descendants(pid)):
        with suppress(OSError):
            words = (process / "cmdline").read_text().split("\0")
            if "podbay.gateway.proxy" in words and "bwrap" not in words[0]:
                return process
    return None
