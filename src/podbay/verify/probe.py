"""Ordinary operations, done on request. This file is the program that runs in guests and in a VMM's place.

It judges nothing and needs only the standard library. A request and its reply are each a line of JSON, in which bytes
are Latin-1 text and a socket is its descriptor. The host also calls these functions itself, as controls.
"""

from __future__ import annotations

import _thread
import errno
import functools
import json
import os
import select
import socket
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl

PATIENCE = 120
DONE = "done"

_sockets: dict[int, socket.socket] = {}


def read(path: str) -> str:
    with open(path, "rb") as file:
        return file.read(1 << 20).decode("latin-1")


def write(path: str, text: str = "") -> None:
    """With no text, this changes nothing in a file that exists."""
    with open(path, "ab") as file:
        file.write(text.encode("latin-1"))


def listing(path: str) -> list[str]:
    return sorted(os.listdir(path))


def gather(folder: str, name: str) -> list[str]:
    """The file of that name in each of a folder's entries, where it can be read."""
    texts = []
    for entry in os.listdir(folder):
        try:
            texts.append(read(f"{folder}/{entry}/{name}"))
        except OSError:
            continue
    return texts


def system(name: str, *arguments: int | str) -> object:
    """A function of `os`."""
    return getattr(os, name)(*arguments)


def library(name: str, *arguments: int | str) -> int:
    """A function of the C library."""
    import ctypes

    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    if (result := int(function(*(each.encode() if isinstance(each, str) else each for each in arguments)))) == -1:
        raise OSError(ctypes.get_errno(), name)
    return result


def flood_output(size: int) -> None:
    for _ in range(size // 4096):
        select.select([], [2], [], PATIENCE)
        os.write(2, bytes(4096))


def open_socket(family: int, kind: int, protocol: int = 0) -> int:
    return _keep(socket.socket(family, kind, protocol))


def _keep(opened: socket.socket) -> int:
    opened.settimeout(PATIENCE)
    _sockets[opened.fileno()] = opened
    return opened.fileno()


def use(number: int, method: str, *arguments: object) -> None:
    """A method of a socket."""
    getattr(_sockets[number], method)(*(tuple(each) if isinstance(each, list) else each for each in arguments))


def dial(host: str, port: int, name: str = "", protocol: str = "http/1.1") -> int:
    """With a name this is TLS, verified strictly."""
    context = _trusting(protocol) if name else None
    connection = socket.create_connection((socket.gethostbyname(host), port), PATIENCE)
    return _keep(context.wrap_socket(connection, server_hostname=name) if context else connection)


@functools.cache
def _trusting(protocol: str) -> ssl.SSLContext:
    import ssl

    # The gateway's authority comes first. Loading the rest of the bundle takes an emulator seconds.
    first, end, _ = read(os.environ["SSL_CERT_FILE"]).partition("-----END CERTIFICATE-----")
    context = ssl.create_default_context(cadata=first + end)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols([protocol])
    return context


def certificate(number: int) -> str:
    return str(_sockets[number].getpeercert(True).decode("latin-1"))  # type: ignore[attr-defined]


def send(number: int, text: str) -> None:
    _sockets[number].sendall(text.encode("latin-1"))


def trickle(number: int) -> None:
    """Send a byte a second in the background, for as long as they are taken."""

    def drip(connection: socket.socket) -> None:
        try:
            for _ in range(4 * PATIENCE):
                time.sleep(1)
                connection.send(b"a")
        except OSError:
            return

    _thread.start_new_thread(drip, (_sockets[number],))


def receive(number: int) -> str:
    """Some bytes, or none once the peer has hung up."""
    try:
        return _sockets[number].recv(1 << 16).decode("latin-1")
    except ConnectionError:
        return ""


def pending(number: int) -> str:
    """All that has come already."""
    text = ""
    while select.select([number], [], [], 0)[0] and (more := _sockets[number].recv(1 << 16)):
        text += more.decode("latin-1")
    return text


def repeat(host: str, port: int, kind: int, text: str, count: int) -> list[str]:
    """Send one message so many times, each on a new socket after the answer to the last."""
    answers = []
    for _ in range(count):
        number = open_socket(socket.AF_INET, kind)
        with _sockets[number] as door:
            door.connect((host, port))
            send(number, text)
            answers.append(receive(number))
    return answers


def serve(number: int, reply: str) -> str:
    """Answer one connection to a listener, and return what it sent."""
    connection = _keep(_sockets[number].accept()[0])
    with _sockets[connection]:
        request = receive(connection)
        send(connection, reply)
    return request


def close_sockets() -> None:
    while _sockets:
        _sockets.popitem()[1].close()


def _main(source: int, target: int) -> None:
    with open(source, "rb", closefd=False) as requests, open(target, "w", closefd=False) as replies:
        for line in requests:
            name, arguments = json.loads(line)
            try:
                reply = {"result": globals()[name](*arguments)}
            except OSError as error:
                plain = type(error).__module__ == "builtins" and error.errno
                reply = {"error": errno.errorcode[error.errno or 0] if plain else type(error).__name__}
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
