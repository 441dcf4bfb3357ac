"""The command that runs the gateway process in bubblewrap, seeing libraries and Python code and nothing else.

Trusted roots and resolver settings arrive over the control socket, so not even /etc is needed.
"""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
import sysconfig
from pathlib import Path

from podbay.errors import FailedPrecondition

_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache")
_LIBRARIES = ("cryptography", "dns", "h2", "hpack", "httptools", "hyperframe", "idna", "uvloop")
# Under root, far above real accounts and below the VMMs' range, so that nothing else can signal or trace it.
_FIRST_UID = 1_890_000_000


def command() -> list[str]:
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise FailedPrecondition("the gateway needs bubblewrap; install the package 'bubblewrap'")
    python = Path(sys.executable).resolve()
    package = Path(__file__).resolve().parent.parent
    sites = _site_folders()
    # The prefix itself is not shown: it can be ~/.local, which also holds the state folder.
    prefixes = dict.fromkeys([Path(sys.base_prefix), Path(sys.base_prefix).resolve()])
    runtime = [prefix / folder for prefix in prefixes for folder in dict.fromkeys(["lib", sys.platlibdir])]
    argv = [bwrap, "--die-with-parent", "--new-session", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
    argv += ["--unshare-cgroup-try", "--cap-drop", "ALL", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/tmp"]
    if os.geteuid() == 0:
        # In a user namespace it would still be root to the host. It changes user itself, which drops these two.
        argv += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    else:
        argv += ["--unshare-user"]
    shown = list(dict.fromkeys([*map(Path, _SYSTEM), *runtime, python, *sites, package]))
    for path in shown:
        if path.exists() and not any(other in path.parents for other in shown):
            # Left to itself, bubblewrap can make the parents of a mount closed to other users.
            argv += [word for parent in reversed(path.parents[:-1]) for word in ("--dir", str(parent))]
            argv += ["--ro-bind", str(path), str(path)]
    argv += ["--remount-ro", "/", "--chdir", "/", "--setenv", "PYTHONHOME", str(Path(sys.base_prefix).resolve())]
    argv += ["--setenv", "PYTHONPATH", os.pathsep.join(map(str, dict.fromkeys([package.parent, *sites])))]
    return [*argv, "--", str(python), "-S", "-P", "-B", "-m", "podbay.gateway.proxy", str(_FIRST_UID + os.getpid())]


def _site_folders() -> list[Path]:
    folders = [Path(sysconfig.get_path("purelib")), Path(sysconfig.get_path("platlib"))]
    for name in _LIBRARIES:
        spec = importlib.util.find_spec(name)
        if spec is None or spec.origin is None:
            raise FailedPrecondition(f"the gateway needs the Python module {name}; install podbay again")
        folders.append(Path(spec.origin).parent.parent)
    return list(dict.fromkeys(folder.resolve() for folder in folders))
