"""Puts a template's own small programs into its saved machine, so that a change to one needs no new image."""

from __future__ import annotations

import shlex

from podbay.linux import BACKGROUND_CGROUP

_CGROUP = f"/sys/fs/cgroup/{BACKGROUND_CGROUP}"


def install(path: str, text: str, mode: str = "755") -> str:
    """A command that writes a file."""
    return f"printf %s {shlex.quote(text)} | install -D -m {mode} /dev/stdin {path}"


def daemon(command: str, ready: str, log: str) -> str:
    """A script that starts `command` unless it is `ready`, and returns once it is."""
    return f"""#!/bin/sh
ready() {{ {ready}; }} >/dev/null 2>&1
exec 9>>{log}; flock 9
ready && exit
mkdir -p {_CGROUP}
(echo 0 >{_CGROUP}/cgroup.procs; exec setsid {command}) </dev/null >{log} 2>&1 9>&- &
until ready; do
    kill -0 $! 2>/dev/null || {{ tail {log} >&2; exit 1; }}
    sleep 0.5
done
"""
