"""What the guest uses of its processors, memory and disk."""

from __future__ import annotations

import os

from podbay.guest.link import Stream
from podbay.wire import Json


def measure(stream: Stream, request: Json) -> Json:
    with open("/proc/stat", "rb") as file:
        ticks = [int(word) for word in file.readline().split()[1:9]]
    with open("/proc/meminfo", "rb") as file:
        memory = {words[0]: int(words[1]) * 1024 for words in map(bytes.split, file.readlines(256))}
    disk = os.statvfs("/")
    return {
        "ticks": sum(ticks),
        "idle_ticks": ticks[3] + ticks[4],
        "memory_bytes": memory[b"MemTotal:"],
        "memory_used_bytes": memory[b"MemTotal:"] - memory[b"MemAvailable:"],
        "memory_cache_bytes": memory[b"Cached:"],
        "disk_bytes": disk.f_blocks * disk.f_frsize,
        "disk_used_bytes": (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
    }
