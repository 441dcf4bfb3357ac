import json

from tests.rig import until


def exists(server, box):
    return box.id in [each.id for each in server.sandboxes()]


def test_a_deadline_deletes_a_busy_sandbox_unless_it_is_removed(server, box):
    box.start("sleep 1000")
    assert server.cli("deadline", box.id, "1h").stdout.endswith(b"Z\n")
    assert box.set_deadline(None) is None
    assert server.http.get(f"/v1/sandboxes/{box.id}/deadline").json() == {"deadline": None}
    box.set_deadline(0.2)
    until(lambda: not exists(server, box))


def test_a_sleeper_is_deleted_after_its_retention(server, box):
    box.set_deadline(0.01, action="suspend", retention=1)
    until(lambda: not exists(server, box))


def test_its_owners_use_ends_a_deadline_that_has_put_it_to_sleep(server, box):
    box.set_deadline(0.01, action="suspend", retention="1h")
    until(lambda: box.info().state == "suspended")
    assert box.run("echo awake").stdout == "awake\n"
    until(lambda: server.http.get(f"/v1/sandboxes/{box.id}/deadline").json() == {"deadline": None})


def test_metrics_follow_the_guests_work_and_do_not_wake_it(server, box):
    before = until(box.metrics)[0]
    box.run("head -c 50M /dev/zero > /file; sync", check=True)
    until(lambda: box.metrics()[-1].disk_used_bytes >= before.disk_used_bytes + 45 * 2**20)
    box.suspend()
    assert json.loads(server.cli("metrics", box.id, "--json").stdout)[0] == before._asdict()
    assert box.info().state == "suspended"
