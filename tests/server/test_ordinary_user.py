import os
from pathlib import Path

from tests.ordinary_user import as_ordinary_user
from tests.rig import IMAGES, Server, until


def test_everything_works_without_root(server):
    own = Server("[pool]\nsize = 1")
    as_ordinary_user(own, IMAGES)
    with own:
        until(lambda: own.status()["pool_ready"])
        with own.create() as box:
            vmm = own.vmm_pid(box.id)
            assert os.stat(f"/proc/{own.pid}").st_uid != 0
            assert "CapEff:\t0000000000000000" in Path(f"/proc/{vmm}/status").read_text()
            assert os.readlink(f"/proc/{vmm}/ns/user") != os.readlink("/proc/self/ns/user")
            assert os.sched_getscheduler(vmm) == os.SCHED_OTHER
            process = box.start("id -u; cat")
            own.restart()
            process.feed("adopted\n")
            assert process.wait().stdout == "0\nadopted\n"
