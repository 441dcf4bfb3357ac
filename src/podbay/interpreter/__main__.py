"""Starts the service in the background unless it runs already, and returns when it answers."""

from __future__ import annotations

import fcntl
import os
import socket
import sys
from contextlib import suppress
from typing import NoReturn

FOLDER = "/run/podbay-interpreter"
ADDRESS = f"{FOLDER}/socket"


def main() -> NoReturn:
    os.makedirs(FOLDER, 0o700, exist_ok=True)
    lock = os.open(f"{FOLDER}/lock", os.O_WRONLY | os.O_CREAT)
    fcntl.flock(lock, fcntl.LOCK_EX)
    with socket.socket(socket.AF_UNIX) as probe:
        if not probe.connect_ex(ADDRESS):
            sys.exit()
    reader, writer = os.pipe()
    if os.fork():
        os.close(writer)
        sys.exit(not os.read(reader, 1))
    os.close(lock)
    os.close(reader)
    os.setsid()
    log = os.open(f"{FOLDER}/log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for descriptor in (1, 2):
        os.dup2(log, descriptor)

    from .nursery import Nursery
    from .service import Service

    service = Service(FOLDER, Nursery(unwanted=writer))
    if "--warm-up" in sys.argv:
        service.warm_up()
    with suppress(FileNotFoundError):
        os.unlink(ADDRESS)
    with socket.create_server(ADDRESS, family=socket.AF_UNIX, backlog=256) as listener:
        os.write(writer, b".")
        os.close(writer)
        service.serve(listener)


main()
