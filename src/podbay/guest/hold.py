"""Holds the guest still for a snapshot, and tells whether there is anything to take one of.

A snapshot is taken in the middle of `hold`. So every copy that is restored from it starts with its processes frozen,
and they stay so until the host has given it entropy, an identity and the time.
"""

from __future__ import annotations

import threading

from podbay.guest import boot, cgroups, disk, identity, volumes
from podbay.guest.link import Stream
from podbay.linux import libc
from podbay.wire import Json

_PR_SET_IO_FLUSHER = 57
_STRETCHES_A_NOTE = 2000


# The thread of the last hold may still be letting go when the next begins.
_turn = threading.Lock()


def hold(stream: Stream, request: Json) -> Json:
    with _turn:
        return _hold(stream)


def _hold(stream: Stream) -> Json:
    # With everything written out, the snapshot's disk is whole even where its memory cannot be loaded.
    libc.syncfs(boot.hidden["disk"])
    # If memory is short, this thread must not wait for writes that it is itself holding back.
    libc.prctl(_PR_SET_IO_FLUSHER, 1, 0, 0, 0)
    release: Json = {}
    try:
        disk.suspend()
        try:
            stretches = disk.take_changes()
            while stretches:
                stream.note({"stretches": stretches[:_STRETCHES_A_NOTE]})
                del stretches[:_STRETCHES_A_NOTE]
            stream.note({"stretches": []})
            stream.request()
            cgroups.freeze(True)
            stream.note({})
            release = stream.request()
        finally:
            disk.resume()
            libc.prctl(_PR_SET_IO_FLUSHER, 0, 0, 0, 0)
        if "volumes" in release:
            volumes.keep_only(release["volumes"])
        if "seed" in release:
            identity.identify(stream, release)
    finally:
        # A copy that could not be made unique stays frozen until the host has ended it.
        if not release:
            cgroups.freeze(False)
    cgroups.freeze(release.get("frozen", False))
    return {}


def activity(stream: Stream, request: Json) -> Json:
    """The processor time that commands have used, and a number that changes when they allocate, write or talk."""
    packets = 0
    for direction in ("rx", "tx"):
        with open(f"/sys/class/net/eth0/statistics/{direction}_packets") as file:
            packets += int(file.read())
    faults, dirtied = cgroups.counter("memory.stat", "pgfault"), cgroups.counter("/proc/vmstat", "nr_dirtied")
    events = faults + dirtied + packets + volumes.served[0]
    return {"microseconds": cgroups.microseconds(), "events": events}
