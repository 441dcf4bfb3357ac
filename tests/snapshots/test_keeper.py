"""What happens by itself."""

import time

import pytest

from tests.rig import PATIENCE, Server, until
from tests.snapshots.counter import count, start_counter

TICK = PATIENCE / 60


@pytest.fixture(scope="module")
def quick():
    with Server(f"idle_suspend = {3 * TICK}\n[pool]\nsize = 0\n[snapshots]\nevery = {TICK}") as server:
        yield server


def test_the_idle_suspend_and_the_working_do_not(quick):
    with quick.create() as working, quick.create() as waited_for, quick.create() as idle:
        working.run("(while :; do sleep 0.3; done) >/dev/null 2>&1 &")
        watch = waited_for.files.watch("/tmp")
        start_counter(idle)
        until(lambda: idle.info().state == "suspended")
        assert count(idle) == (0, 0)
        until(lambda: idle.info().state == "suspended")
        assert [each.info().state for each in (working, waited_for)] == ["running"] * 2
        watch.close()


def test_an_idle_sandbox_is_deleted_only_if_its_owner_asked(quick):
    with quick.create(idle_action="delete") as box:
        until(lambda: box.id not in [each.id for each in quick.sandboxes()])


def test_snapshots_roll_while_there_is_activity_and_stop_when_there_is_none(quick):
    with (
        quick.create(idle_action="none") as box,
        quick.create(idle_action="none") as unused,
        quick.create(snapshots="off", idle_action="none") as off,
    ):
        off.run("touch /a")
        box.run("(until test -e /stop; do date > /now; sleep 0.2; done) >/dev/null 2>&1 &")
        seen = set()
        until(lambda: seen.update(each.id for each in box.snapshots()) or len(seen) >= 3)
        box.files.write("/stop", "")

        def has_settled():
            newest = box.snapshots()[0]
            time.sleep(4 * TICK)
            return box.snapshots()[0] == newest

        until(has_settled)
        assert unused.snapshots() == off.snapshots() == []
        box.run("rm /stop")
        box.rollback(ago=2 * TICK)
        assert box.files.exists("/stop")


def test_the_budget_thins_automatic_snapshots_and_no_others():
    with (
        Server("[pool]\nsize = 0\n[snapshots]\nevery = 1\nbudget_mib = 40") as server,
        server.create(snapshots="command") as box,
    ):
        named = box.snapshot("kept")
        for _ in range(6):
            box.run("head -c 6M /dev/urandom > /noise")
        until(lambda: server.http.get("/v1/storage").json()["snapshots"] <= 40 * 2**20)
        kinds = [each.kind for each in box.snapshots()]
        assert kinds.count("command") < 6
        for snapshot in (box.snapshots()[0], named):
            box.rollback(snapshot)
        assert not box.files.exists("/noise")
