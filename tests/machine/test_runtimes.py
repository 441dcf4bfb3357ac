import asyncio
import hashlib
import time

import pytest

from podbay import FailedPrecondition
from podbay.machine.runtimes import require_consent
from tests.machine.test_vm import run, start
from tests.rig import PATIENCE


@pytest.mark.parametrize(("wanted", "exposed"), [("auto", False), ("qemu-emulated", False), ("qemu-emulated", True)])
def test_emulation_is_allowed_on_loopback_or_when_asked_for(wanted, exposed):
    assert require_consent(wanted, exposed, "no KVM") is None


@pytest.mark.parametrize(("wanted", "exposed"), [("auto", True), ("qemu", False), ("firecracker", False)])
def test_otherwise_a_host_without_kvm_refuses(wanted, exposed):
    with pytest.raises(FailedPrecondition, match="no KVM"):
        require_consent(wanted, exposed, "no KVM")


@pytest.mark.parametrize("order", [0x01234567, 0x4321FEDC, 0xCDEF0123], ids=["reboot", "power off", "halt"])
async def test_a_guest_that_stops_itself_ends_its_vmm(vm, order):
    await start(vm, ["perl", "-e", f"sleep 1; syscall(169, 0xFEE1DEAD, 0x28121969, {order})"])
    reason = await asyncio.wait_for(asyncio.shield(vm.machine.cell.ended), PATIENCE)
    assert reason == "its guest shut down or rebooted"


async def test_output_is_exact_though_the_host_is_slow_to_read(vm):
    await run(vm, "head -c 1M /dev/urandom > /dev/shm/data")
    streams = [await start(vm, "sleep 1; dd if=/dev/shm/data bs=1M status=none") for _ in range(3)]
    time.sleep(3)  # the whole loop stands still, so that the VMM's socket fills
    copies = {b"".join([piece async for piece in stream.data()]) for stream in streams}
    assert [hashlib.sha256(copy).hexdigest() for copy in copies] == (
        await run(vm, "sha256sum < /dev/shm/data")
    ).split()[:1]
