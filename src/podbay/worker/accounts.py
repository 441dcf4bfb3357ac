"""Makes an account by editing the files, since an image may have no program for that."""

from __future__ import annotations

import os
import shutil

from podbay.guest import users
from podbay.wire import Json
from podbay.worker import roots


def add(request: Json) -> Json:
    """One that exists is left as it is, but for `sudo`."""
    root, name = roots.Root(request["layers"]), request["name"]
    with root.entered():
        try:
            users.find(name)
        except OSError:
            _create(name)
        if request["sudo"] and not os.path.exists(rule := f"/etc/sudoers.d/{name}"):
            _append(rule, f"{name} ALL=(ALL:ALL) NOPASSWD: ALL")
            os.chmod(rule, 0o440)
    return root.as_layer()


def _create(name: str) -> None:
    accounts, groups = users.names("/etc/passwd", 7), users.names("/etc/group", 4)
    number = next(each for each in range(1000, 60000) if each not in accounts and each not in groups)
    group = next((each for each in groups if groups[each] == name), number)
    home, shell = f"/home/{name}", "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    _append("/etc/passwd", f"{name}:x:{number}:{group}::{home}:{shell}")
    if group not in groups:
        _append("/etc/group", f"{name}:x:{group}:")
    if os.path.exists("/etc/shadow"):
        _append("/etc/shadow", f"{name}:!::0:99999:7:::")
    if os.path.isdir("/etc/skel") and not os.path.exists(home):
        shutil.copytree("/etc/skel", home, symlinks=True)
    os.makedirs(home, exist_ok=True)
    for folder, _, files in os.walk(home):
        for path in (folder, *(f"{folder}/{each}" for each in files)):
            os.lchown(path, number, group)


def _append(path: str, line: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "a+b") as file:
        file.seek(0)
        file.write(b"\n" * (file.read()[-1:] not in b"\n") + line.encode() + b"\n")
