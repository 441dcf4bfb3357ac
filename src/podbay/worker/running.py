"""`RUN`: a command in its own namespaces, so that nothing that it starts or mounts outlives it."""

from __future__ import annotations

import codecs
import os
import posixpath
import signal
import warnings  # noqa: F401  (`os.execvpe` imports it when the root is already the image's)
from collections.abc import Callable
from functools import cache
from typing import NoReturn

from podbay import linux
from podbay.guest import users
from podbay.linux import MS_BIND, check, libc, mount
from podbay.wire import Json
from podbay.worker import copying, roots
from podbay.worker.reports import Failed, report

_CLONE_NEWNS, _CLONE_NEWPID, _MS_REC = 0x20000, 0x20000000, 0x4000
_NETWORK_FILES = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")
_SCRIPT = "/dev/podbay-script"


def run(request: Json) -> Json:
    root = roots.Root(request["layers"])
    lent = {path: _read(path) for path in (*_NETWORK_FILES, *request["trust"])}
    sources = [(_source(each), each["target"]) for each in request["mounts"]]
    kinds = [os.path.isdir(source) for source, _ in sources]
    with root.entered():
        user = users.find(request["user"], stray_group=0)
        cwd = request["workdir"] or (user.home if os.path.isdir(user.home) else "/")
        for path, data in lent.items():
            _lend(path, data, beside_own=path == request["trust"][0])
        for folder in ("/proc", "/sys", "/dev", cwd):
            os.makedirs(folder, exist_ok=True)
        if not os.path.lexists("/tmp"):
            os.mkdir("/tmp")
            os.chmod("/tmp", 0o1777)
        mounts = [
            (source, _mount_point(posixpath.join(cwd, target), is_folder))
            for (source, target), is_folder in zip(sources, kinds, strict=True)
        ]
    root.mark_scaffolding()
    argv = request["argv"]
    if request["script"]:
        linux.write_file(_SCRIPT, request["script"])
        os.chmod(_SCRIPT, 0o755)
        argv = [_SCRIPT]
    env = {"HOME": user.home} | request["env"]
    if status := _relay(lambda: _isolated(root.path, mounts, request["offline"], lambda: _exec(argv, env, cwd, user))):
        hint = ", as when it runs out of memory" if status == 128 + signal.SIGKILL else ""
        raise Failed(f"it exited with status {status}{hint}")
    return root.as_layer()


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _lend(path: str, data: bytes, *, beside_own: bool) -> None:
    if beside_own and os.path.isfile(path):
        data += b"\n" + _read(path)
    os.makedirs(os.path.realpath(posixpath.dirname(path)), exist_ok=True)
    if os.path.lexists(path):
        os.unlink(path)
    with open(path, "wb") as file:
        file.write(data)


def _mount_point(path: str, is_folder: bool) -> str:
    if not os.path.exists(path := os.path.realpath(path)):
        os.makedirs(path if is_folder else posixpath.dirname(path), exist_ok=True)
        if not is_folder:
            linux.write_file(path, "")
    return path


@cache
def _cache_folder(name: str) -> str:
    return roots.new_folder()


def _source(wanted: Json) -> str:
    """What is written to any of these is in no layer."""
    if "stage" in wanted:
        stage = roots.Root(wanted["stage"])
        with stage.entered():
            return stage.path + os.path.realpath(posixpath.join("/", wanted["source"]), strict=True)
    path = _cache_folder(wanted["cache"]) if "cache" in wanted else roots.new_folder()
    if "archive" in wanted:
        copying.extract(wanted["archive"], path)
        return f"{path}/0"
    if "text" in wanted:
        linux.write_file(path := f"{path}/text", wanted["text"])
    os.chown(path, wanted["uid"], wanted["gid"])
    os.chmod(path, wanted["mode"])
    return path


def _fork(work: Callable[[], NoReturn]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
    except (OSError, ValueError) as error:
        os.write(2, f"podbay: {error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def _status(pid: int) -> int:
    while (ended := os.wait())[0] != pid:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    return 128 - code if code < 0 else code


def _relay(work: Callable[[], NoReturn]) -> int:
    reader, writer = os.pipe()
    os.fchmod(writer, 0o666)  # any user may open /dev/stdout

    def redirected() -> NoReturn:
        for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), writer, writer)):
            os.dup2(source, target)
        work()

    pid, decoder = _fork(redirected), codecs.getincrementaldecoder("utf-8")("replace")
    os.close(writer)
    while data := os.read(reader, 65536):
        report(output=decoder.decode(data))
    os.close(reader)
    return _status(pid)


def _isolated(root: str, mounts: list[tuple[str, str]], offline: bool, work: Callable[[], NoReturn]) -> NoReturn:
    check(libc.unshare(_CLONE_NEWNS | _CLONE_NEWPID | (linux.CLONE_NEWNET if offline else 0)), "unshare")
    if offline:
        linux.raise_interface("lo")

    def first_process() -> NoReturn:
        for source, target in [("/dev", "/dev"), ("/sys", "/sys"), *mounts]:
            mount(source, root + target, flags=MS_BIND | _MS_REC)
        os.chdir(root)
        mount(".", "/", flags=linux.MS_MOVE)
        os.chroot(".")
        mount("proc", "/proc", "proc")
        os._exit(_status(_fork(work)))

    os._exit(_status(_fork(first_process)))


def _exec(argv: list[str], env: dict[str, str], cwd: str, user: users.User) -> NoReturn:
    os.setsid()
    os.chdir(cwd)
    os.setgroups(user.groups)
    os.setgid(user.gid)
    os.setuid(user.uid)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a child would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        raise ValueError(f"{argv[0]}: {error.strerror}") from None
