"""Runs pytest with Firecracker as the runtime: here if this machine has KVM, and otherwise in the emulated host."""

import os
import subprocess
import sys
import tempfile

from podbay.machine.runtimes import kvm_obstacle
from tests.kvm_host import parts
from tests.kvm_host.host import KvmHost

_LONGEST_RUN = 6 * 3600


def main(arguments):
    pytest = [sys.executable, "-m", "pytest"]
    environment = os.environ | {"PODBAY_TEST_RUNTIME": "firecracker"}
    if not kvm_obstacle():
        return subprocess.call([*pytest, *arguments], env=environment)
    # Collecting out here leaves the tests compiled.
    subprocess.run([*pytest, "--collect-only"], env=environment, cwd=parts.PROJECT, capture_output=True)
    with tempfile.TemporaryDirectory(prefix="podbay-kvm-host-") as folder, KvmHost(folder) as host:
        return host.pytest(
            *arguments, on_output=lambda text: print(text, end="", flush=True), timeout=_LONGEST_RUN
        ).status


sys.exit(main(sys.argv[1:]))
