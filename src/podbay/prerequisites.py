"""The few packages that the host itself needs. Everything else comes in the kit."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys

from podbay.errors import FailedPrecondition


def missing() -> list[str]:
    programs = {"bwrap": "bubblewrap", "mmdebstrap": "mmdebstrap"}
    if os.geteuid() != 0:
        programs["newuidmap"] = "uidmap"
    packages = [package for program, package in programs.items() if not shutil.which(program)]
    if not any(os.path.exists(f"/usr/share/keyrings/debian-archive-keyring.{kind}") for kind in ("gpg", "pgp")):
        packages.append("debian-archive-keyring")
    return packages


def advice(packages: list[str]) -> str:
    if shutil.which("apt-get"):
        return f"run `sudo apt-get install {' '.join(packages)}`"
    return f"install {', '.join(packages)} with this system's package manager"


def require_linux() -> None:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise FailedPrecondition(
            "sandboxes run on x86-64 Linux. To use a server there, set PODBAY_URL and PODBAY_TOKEN"
        )


def ensure() -> None:
    """Install what is missing: at once as root, and otherwise through sudo if the user agrees."""
    require_linux()
    if not (packages := missing()):
        return
    refusal = FailedPrecondition(f"this host lacks {', '.join(packages)}: {advice(packages)}")
    if not shutil.which("apt-get") or not (os.geteuid() == 0 or _may_use_sudo(packages)):
        raise refusal
    print(f"podbay: installing {', '.join(packages)}", file=sys.stderr)
    import fcntl

    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
    apt = apt if os.geteuid() == 0 else ["sudo", *apt]
    # apt waits for dpkg's lock but not for its own, so two first runs at once take turns here.
    with open(shutil.which("apt-get") or "", "rb") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        for step in (["update"], ["install", "-y", "--no-install-recommends", *packages]):
            if missing():
                done = subprocess.run([*apt, *step], stdin=subprocess.DEVNULL, capture_output=True, text=True)
                refusal = FailedPrecondition(f"apt-get could not install {', '.join(packages)}: {done.stderr.strip()}")
    if missing():
        raise refusal


def _may_use_sudo(packages: list[str]) -> bool:
    if not (shutil.which("sudo") and sys.stdin and sys.stdin.isatty()):
        return False
    print(f"Podbay needs {', '.join(packages)}. Install with sudo apt-get? [Y/n] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    return bool(answer) and answer.strip().lower() in ("", "y", "yes")
