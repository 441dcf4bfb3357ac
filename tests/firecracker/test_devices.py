from pathlib import Path

from tests.machine.test_vm import run


async def test_the_guest_has_entropy_and_a_disk_that_takes_flushes_but_no_virtualization(vm):
    assert await run(vm, "head -c 32 /dev/hwrng | wc -c") == "32\n"
    assert await run(vm, "cat /sys/block/vdb/queue/write_cache /sys/block/vda/ro") == "write back\n1\n"
    assert not {"vmx", "svm"} & set((await run(vm, "cat /proc/cpuinfo")).split())


async def test_each_of_firecrackers_threads_has_its_filter(vm):
    tasks = Path(f"/proc/{vm.machine.cell.pid}/task").iterdir()
    filtered = {(task / "comm").read_text().strip(): "Seccomp:\t2" in (task / "status").read_text() for task in tasks}
    assert {"firecracker": True, "fc_api": True, "fc_vcpu 0": True}.items() <= filtered.items()


async def test_a_flood_on_the_console_is_bounded_and_stops_nothing(vm):
    console = vm.machine.cell.console
    assert await run(vm, "head -c 40000 /dev/zero | tr '\\0' x > /dev/ttyS0; echo done") == "done\n"
    assert b"xxxx" in console.tail
    assert len(console.tail) <= 16 * 1024
