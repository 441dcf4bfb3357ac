"""What Firecracker's makers advise for a host whose guests distrust each other. Podbay runs without any of it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from podbay.machine import cgroups, launcher

_CPU = "sys/devices/system/cpu"
_DEFAULT_TIMER_PERIOD = 200


class Advice(NamedTuple):
    name: str
    followed: bool
    detail: str


def review(root: Path = Path("/")) -> Iterator[Advice]:
    def read(path: str | Path) -> str:
        with suppress(OSError):
            return (root / path).read_text().strip()
        return ""

    def advise(name: str, needed: object, advice: str, otherwise: str) -> Advice:
        return Advice(name, not needed, advice if needed else otherwise)

    yield advise(
        "uids",
        not launcher.is_privileged(),
        "every VMM has this user's uid; run the server as root to give each its own",
        "each VMM has its own",
    )
    yield advise(
        "sibling threads",
        read(f"{_CPU}/smt/active") == "1",
        "guests on one core can spy on each other; add `nosmt` to the kernel's command line",
        "off",
    )
    yield advise(
        "page merging",
        read("sys/kernel/mm/ksm/run") == "1",
        "it tells a guest what others have in memory; write 0 to /sys/kernel/mm/ksm/run",
        "off",
    )
    yield advise(
        "swap",
        [line for line in read("proc/swaps").splitlines()[1:] if not line.startswith("/dev/zram")],
        "guests' memory can be left on disk; run `sudo swapoff -a`, unless the swap is encrypted",
        "none on disk",
    )
    flaws = sorted(path.name for path in (root / _CPU).glob("vulnerabilities/*") if "Vulnerable" in read(path))
    yield advise(
        "processor flaws",
        flaws,
        f"the kernel reports being vulnerable to {', '.join(flaws)}; update it and the microcode",
        "the kernel reports none as open",
    )
    if period := read("sys/module/kvm/parameters/min_timer_period_us"):
        yield advise(
            "guest timers",
            int(period) <= _DEFAULT_TIMER_PERIOD,
            "a fast one uses the host's CPU outside its VM's limits; raise the kvm module's min_timer_period_us",
            f"at most one tick in {period} µs",
        )


def limits(policy: cgroups.Policy) -> Advice:
    if (root := cgroups.delegated(policy)) is None:
        how = "run the server in a systemd unit with Delegate=yes, or set jail.cgroup"
        return Advice(
            "cgroup", False, f"none is delegated here, so a VMM's own memory, CPU and I/O are unbounded; {how}"
        )
    if lacking := [name for name in cgroups.CONTROLLERS if name not in cgroups.controllers(root)]:
        return Advice("cgroup", False, f"{root} is not given these controllers: {', '.join(lacking)}")
    return Advice("cgroup", True, f"each VMM's memory, CPU, threads and I/O are limited under {root}")
