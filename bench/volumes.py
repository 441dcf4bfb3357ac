"""A volume against the sandbox's own disk, timed inside the guest."""

from bench.core import NO_POOL
from bench.report import line, median, timed, times
from podbay import Volume
from tests.rig import Server

_MIB, _FILES = 128, 500
# Each step starts with nothing in the guest's cache, and ends with what it wrote out of the guest.
_STEPS = f"""
import os, shutil, sys, time
os.chdir(sys.argv[1]); os.mkdir("small"); block = os.urandom(1 << 20)

def write_large():
    with open("large", "wb", buffering=0) as file:
        for _ in range({_MIB}): file.write(block)
        os.fsync(file.fileno())

def read_large():
    with open("large", "rb", buffering=0) as file:
        while file.read(1 << 20): pass

def write_small():
    for n in range({_FILES}):
        file = os.open(f"small/{{n}}", os.O_WRONLY | os.O_CREAT); os.write(file, block[:4096]); os.close(file)
    os.sync()

def read_small():
    for n in range({_FILES}):
        file = os.open(f"small/{{n}}", os.O_RDONLY); os.read(file, 4096); os.close(file)

for step in (write_large, read_large, write_small, read_small):
    with open("/proc/sys/vm/drop_caches", "w") as caches: caches.write("3")
    started = time.perf_counter(); step(); print(time.perf_counter() - started)
os.remove("large"); shutil.rmtree("small")
"""
_UNITS = [
    (f"write {_MIB} MiB and fsync", _MIB, "MiB/s"),
    (f"read {_MIB} MiB", _MIB, "MiB/s"),
    (f"write {_FILES} files of 4 KiB", _FILES, "files/s"),
    (f"read {_FILES} files of 4 KiB", _FILES, "files/s"),
]


def files(runs):
    with Server(NO_POOL) as server:
        volume, samples = Volume.create("bench", url=server.url, token=server.token), {"/root": [], "/v": []}
        with server.create(volumes={"/v": volume}, snapshots="off") as box:
            for _ in range(max(1, runs // 33)):
                for folder, taken in samples.items():
                    taken.append([*map(float, box.run(["python3", "-c", _STEPS, folder], check=True).stdout.split())])
            own, mounted = (map(median, zip(*taken, strict=True)) for taken in samples.values())
            for (title, amount, unit), disk, seconds in zip(_UNITS, own, mounted, strict=True):
                figures = f"disk {amount / disk:6.0f}  volume {amount / seconds:6.0f} {unit}"
                line(f"{title} ({box.runtime}, no pool)", figures, disk / seconds)


def create(runs):
    with Server(NO_POOL) as server:
        volume, plain, mounted = Volume.create("bench", url=server.url, token=server.token), [], []
        for _ in range(max(3, runs // 5)):
            for taken, volumes in ((plain, None), (mounted, {"/v": volume})):
                taken.append(timed(lambda volumes=volumes: server.create(name="timed", volumes=volumes)))
                (box := server.connect("timed")).delete()
        times(f"create ({box.runtime}, no pool)", plain)
        times("create with a volume", mounted, against=plain)


PARTS = [files, create]
