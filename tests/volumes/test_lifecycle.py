"""A volume is no part of its sandbox's snapshots, and stays mounted through all that happens to the sandbox."""

import os
import signal

from podbay import Sandbox
from tests.ordinary_user import as_ordinary_user
from tests.rig import IMAGES, Server, until

# Any change that is lost or made twice shows: as a wrong line in the log, or as an error from mkdir or mv.
_WRITER = """set -e; cd /v; exec 3>>log; n=0
until [ -e /stop ]; do n=$((n + 1)); echo $n >&3; mkdir new; mv -T new old; echo $n; done"""


def said(box, command):
    return box.run(command, check=True).stdout


def count(volume):
    return volume.files.exists("log") and len(volume.files.read_text("log").split())


def until_it_writes(volume):
    before = count(volume)
    until(lambda: count(volume) > before + 1)


def finish(box, writer, volume):
    box.files.write("/stop", "")
    assert volume.files.read_text("log") == writer.wait(check=True).stdout


def test_a_writer_notices_no_snapshot_pause_or_suspension(server, volume):
    with server.create(volumes={"/v": volume}) as box:
        writer = box.start(_WRITER)
        for step in (box.snapshot, box.pause, box.suspend, box.suspend):
            until_it_writes(volume)
            step()
            assert count(volume)
            box.wake()
        until_it_writes(volume)
        finish(box, writer, volume)


def test_a_rollback_leaves_the_volume_as_it_is_and_a_fork_shares_it(server, volume):
    with server.create(volumes={"/v": volume}) as box:
        said(box, "echo before | tee /own > /v/a; cat /v/a")
        scribe = box.start("exec 3>>/v/open; echo ready; while read line; do echo $line >&3; done")
        next(iter(scribe))
        before = box.snapshot()
        said(box, "echo after! | tee /own > /v/a")
        assert [each.path for each in box.diff(before)] == ["/own"]
        box.rollback(before)
        assert said(box, "cat /own /v/a") == "before\nafter!\n"
        with box.fork()[0] as fork:
            for each in (box, fork):
                each.process(scribe.id).feed(f"{each.id}\n")
                each.process(scribe.id).wait(check=True)
            assert said(box, "cat /v/open").split() == volume.info().sandboxes == [box.id, fork.id]


def test_a_copy_from_a_snapshot_or_a_file_has_only_the_volumes_that_it_asks_for(server, make_volume, tmp_path):
    first, second = make_volume(), make_volume()
    first.files.write("name", "first")
    second.files.write("name", "second")
    with server.create(volumes={"/v": first, "/kept": first}) as box:
        reader = box.start("cd /v; echo ready; read go; cat name")
        next(iter(reader))
        saved = box.snapshot("had-a-volume")
        box.export(tmp_path / "exported")
    with server.create(saved, volumes={"/v": second, "/kept": first}) as copy:
        assert said(copy, "cat /v/name /kept/name") == "secondfirst"
        copy.process(reader.id).write("go\n")
        assert "not connected" in copy.process(reader.id).wait().stderr
        copy.delete_snapshot(saved)
    with Sandbox.load(tmp_path / "exported", url=server.url, token=server.token) as loaded:
        assert (said(loaded, "find /v /kept -mindepth 1"), loaded.info().volume_mounts) == ("", [])


def test_what_was_written_outlives_the_vm_and_is_mounted_again_at_boot(server, volume):
    with server.create(volumes={"/v": volume}) as box:
        said(box, "echo unsynced > /v/a")
        os.kill(server.vmm_pid(box.id), signal.SIGKILL)
        until(lambda: box.info().state == "failed")
        assert volume.files.read_text("a") == "unsynced\n"
        box.wake()
        assert said(box, "cat /v/a; umount /v; rmdir /v; touch /v") == "unsynced\n"
        box.suspend()
        box.wake()
        assert "could not be mounted" in box.info().notice


def test_a_rootless_server_that_is_killed_loses_and_repeats_no_write(server, make_volume):
    own = Server("[pool]\nsize = 1")
    as_ordinary_user(own, IMAGES)
    with own:
        volume = make_volume(own)
        until(lambda: own.status()["pool_ready"])
        with own.create(volumes={"/v": volume}) as box:
            assert box.from_pool
            said(box, "touch /v/given; chown 1234:5678 /v/given")
            writer = box.start(_WRITER)
            for kill in range(int(os.environ.get("PODBAY_TEST_KILLS", 3))):
                until_it_writes(volume)
                volume.files.write("uploaded", str(kill))
                own.restart()
                assert volume.files.read_text("uploaded") == str(kill)
            until_it_writes(volume)
            finish(box, writer, volume)
            assert volume.files.stat("given").owner_uid == 1234
