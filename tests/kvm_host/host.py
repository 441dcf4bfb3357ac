"""A KVM host for machines that are not one: QEMU emulates a processor with AMD-V, and Linux runs KVM on that.

    with KvmHost(folder) as host:
        host.run("echo kept > /scratch/note; sync", check=True)
        host.pull_plug()
        host.start()
        assert host.run("cat /scratch/note").output == "kept\\n"

It sees this machine's files, and what it writes to them is lost when it stops. Only /scratch lasts. It has a kernel of
its own, with cgroup v2, and no way out to any network.
"""

import asyncio
import base64
import codecs
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from podbay.machine import cpu
from podbay.machine.cell import listen
from podbay.machine.disk import format_disk
from tests.kvm_host import parts
from tests.rig import IMAGES

INSIDE = "PODBAY_TEST_IN_KVM_HOST"
SERVER_ADDRESS = "10.0.2.15:7700"
"""A server that listens here, inside, is reached from outside at `KvmHost.url`."""


class Outcome(NamedTuple):
    status: int
    output: str


class KvmHost:
    def __init__(self, folder, *, memory_mib=6144, scratch_mib=65536):
        self._folder, self._memory_mib = Path(folder), memory_mib
        self._parts = parts.prepare()
        self._running = ExitStack()
        if not (self._folder / "disk").exists():
            asyncio.run(format_disk(self._parts.kit, self._folder, scratch_mib))
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{self._parts.boot}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": "/root",
            "LANG": "C.UTF-8",
            INSIDE: "1",
            "PODBAY_TEST_RUNTIME": "firecracker",
            "PODBAY_TEST_FIRECRACKER": str(self._parts.firecracker),
            "PODBAY_TEST_IMAGES": "/scratch/images",
            "PODBAY_TEST_HOMES": "/scratch/homes",
            "PODBAY_TEST_PATIENCE": "600",
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.pull_plug()

    def start(self):
        # Now and then the emulated kernel never comes up, before any of Podbay has run on it.
        for _ in range(2):
            with suppress(TimeoutError):
                return self._boot(90)
        return self._boot(600)

    def _boot(self, seconds):
        with ExitStack() as stack:
            self._log = stack.enter_context((self._folder / "console.log").open("a"))
            with listen(self._folder / "files.sock") as files:
                options = ["--shared-dir=/", "--readonly", "--sandbox=none", "--cache=always", f"--fd={files.fileno()}"]
                options += ["--no-announce-submounts", "--log-level=error"]
                self._spawn(stack, [*self._parts.extras.unjailed("/usr/libexec/virtiofsd"), *options], files)
            self._port, theirs = socket.socketpair()
            stack.enter_context(self._port)
            with theirs:
                self._spawn(stack, self._emulator(theirs.fileno()), theirs)
            self.run(f"date -s @{time.time()}", check=True, timeout=seconds)
            self._running = stack.pop_all()

    def pull_plug(self):
        """Stop at once. All that the host's kernel had not yet sent to its disk is lost."""
        self._running.close()

    def run(self, script, *, on_output=None, timeout=600, check=False):
        """Run a shell script as root, in the project's folder. What it leaves running has to redirect its output."""
        mark = os.urandom(8).hex()
        variables = shlex.join(f"{name}={value}" for name, value in self.environment.items())
        script = f"export {variables}; cd {shlex.quote(str(parts.PROJECT))}\n{script}"
        self._port.sendall(f"{mark} {base64.b64encode(script.encode()).decode()}\n".encode())
        decoder, deadline = codecs.getincrementaldecoder("utf-8")("replace"), time.monotonic() + timeout
        output, shown, end = "", 0, None
        while not end:
            self._port.settimeout(max(deadline - time.monotonic(), 0.001))
            data = b""
            with suppress(ConnectionError):
                data = self._port.recv(65536)
            assert data, f"the emulated host stopped:\n{(self._folder / 'console.log').read_text()[-6000:]}"
            output += decoder.decode(data)
            end = re.compile(rf"{mark} (\d+)\n").search(output, shown)
            # The last line is held back, since it may be the start of the mark.
            complete = end.start() if end else output.rfind("\n") + 1
            if on_output and complete > shown:
                on_output(output[shown:complete])
            shown = complete
        outcome = Outcome(int(end[1]), output[:shown])
        assert not (check and outcome.status), outcome.output
        return outcome

    def pytest(self, *arguments, **options):
        command = ["pytest", "--basetemp=/scratch/pytest", "--timeout=1800", "-p", "no:cacheprovider", *arguments]
        return self.run(shlex.join(command), **options)

    def _spawn(self, stack, argv, passed):
        process = subprocess.Popen(
            ["nice", "-n", "10", "setpriv", "--pdeathsig", "KILL", *map(str, argv)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[passed.fileno()],
            cwd=self._folder,
        )
        stack.callback(process.wait)
        stack.callback(process.kill)

    def _emulator(self, port):
        kit = self._parts.kit
        with socket.create_server(("127.0.0.1", 0)) as free:
            outside = f"127.0.0.1:{free.getsockname()[1]}"
        self.url = f"http://{outside}"
        kernel = f"console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable tsc_early_khz={cpu.counter_khz()}"
        kernel += " no_timer_check nowatchdog audit=0 cryptomgr.notests rcupdate.rcu_cpu_stall_suppress=1"
        # The file server fills pages behind the emulator's back, which would go on running what it had translated from
        # their old contents. It forgets that when the kernel clears the page first.
        kernel += " init_on_alloc=1"
        options = [
            ("-machine", "q35,memory-backend=ram,sata=off,smbus=off"),
            ("-accel", "tcg,tb-size=1024"),
            ("-cpu", "EPYC,+svm,+npt,check=off"),
            # With two, the emulated kernel now and then hangs while it boots, or overflows a stack under KVM.
            ("-smp", 1),
            ("-m", self._memory_mib),
            ("-object", f"memory-backend-memfd,id=ram,size={self._memory_mib}M,share=on"),
            ("-L", kit.root / "usr/share/qemu"),
            ("-L", kit.root / "usr/share/seabios"),
            ("-display", "none"),
            ("-serial", "stdio"),
            ("-kernel", kit.kernel),
            ("-initrd", self._parts.boot / "initramfs"),
            ("-append", f'{kernel} PARTS="{self._parts.boot}" IMAGES="{IMAGES.resolve()}"'),
            ("-chardev", "socket,id=files,path=files.sock"),
            ("-device", "vhost-user-fs-pci,chardev=files,tag=real"),
            ("-drive", "id=scratch,file=disk,if=none,format=raw,cache=writeback,discard=unmap"),
            ("-device", "virtio-blk-pci,drive=scratch"),
            ("-netdev", f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:{outside}-{SERVER_ADDRESS}"),
            ("-device", "virtio-net-pci,netdev=net,romfile="),
            ("-chardev", f"socket,id=port,fd={port}"),
            ("-device", "virtio-serial-pci"),
            ("-device", "virtserialport,chardev=port"),
            ("-device", "virtio-rng-pci"),
        ]
        flags = ["-nodefaults", "-no-user-config", "-no-reboot"]
        return [*kit.unjailed("/usr/bin/qemu-system-x86_64"), *flags, *(word for each in options for word in each)]
