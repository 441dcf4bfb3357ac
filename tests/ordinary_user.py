"""Runs Podbay without root. Under root that means as `nobody`, in a private mount namespace that looks like an
ordinary machine: /dev/net/tun is open to all, the user has subordinate ids, and Python can be read."""

import os
import shlex
import sys
from pathlib import Path

import podbay
from tests.rig import FIRECRACKER, require_programs

NOBODY = 65534


def as_ordinary_user(home, *visible):
    """Make `home` run its commands that way."""
    if os.geteuid():
        return
    require_programs(newuidmap="uidmap")
    for path in (home.path, *home.path.iterdir()):
        os.lchown(path, NOBODY, NOBODY)
    visible += (Path(FIRECRACKER).parent,) if FIRECRACKER else ()
    paths = {
        Path(each).resolve()
        for each in (sys.base_prefix, sys.prefix, Path(podbay.__file__).parent, home.path, *visible)
    }
    closed = {parent for path in paths for parent in path.parents if not parent.stat().st_mode & 1}
    outermost = {folder for folder in closed if not closed & set(folder.parents)}
    script = ["set -e", "umask 22", "mount -t tmpfs -o mode=755 none /mnt", "echo nobody:300000000:65536 > /mnt/ids"]
    script += [f"mount --bind /mnt/ids /etc/sub{kind}id" for kind in "ug"]
    for device, number in (("/dev/net/tun", 200), ("/dev/kvm", 232)):
        if os.path.exists(device):
            script += [f"mknod -m 666 /mnt/{number} c 10 {number}", f"mount --bind /mnt/{number} {device}"]
    hidden = [shlex.quote(str(path)) for path in sorted(paths) if outermost & set(path.parents)]
    script += [f"mkdir /mnt/p{n}; mount --bind {path} /mnt/p{n}" for n, path in enumerate(hidden)]
    script += [f"mount -t tmpfs -o mode=755 none {shlex.quote(str(folder))}" for folder in outermost]
    script += [f"mkdir -p {path}; mount --bind /mnt/p{n} {path}" for n, path in enumerate(hidden)]
    script.append(f'cd /; exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups "$@"')
    home.command = ["unshare", "--mount", "sh", "-c", "\n".join(script), "sh", *home.command]
    home.env |= {"HOME": str(home.path), "USER": "nobody", "LOGNAME": "nobody"}
