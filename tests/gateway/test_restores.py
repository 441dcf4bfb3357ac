"""Rules and secrets belong to the sandbox, not to its VM, so no restore brings old ones back."""

from tests.gateway.guest import Guest
from tests.gateway.world import BANNER_PORT

CALL = 'curl -s -H "Authorization: ${MOVING:-none}" https://api.example.com/ || true'


def sent(world):
    return [seen.all("authorization")[0] for seen in world.log.requests]


def test_a_fork_inherits_rules_secrets_and_cached_addresses_and_then_goes_its_own_way(host, fresh, world):
    host.secret("moving", "the-value", "api.example.com")
    fresh.allow(f"tcp://*.example.com:{BANNER_PORT}", secrets=["moving"])
    cached = fresh.shell("getent ahostsv4 db.example.com").split()[0]
    with fresh.sandbox.fork()[0] as sandbox:
        copy = Guest(sandbox)
        fresh.allow()
        assert (copy.banner(cached), copy.shell(CALL)) == ("hello\n", "ok")
        assert (fresh.banner(cached), fresh.shell(CALL)) == ("", "")
    assert (sent(world), len(world.log.streams)) == (["the-value"], 1)


def test_what_changes_before_a_wake_or_a_rollback_holds_after_it(host, fresh, world):
    host.secret("moving", "the-old-value", "api.example.com")
    fresh.allow(secrets=["moving"])
    before = fresh.sandbox.snapshot()
    fresh.sandbox.suspend()
    host.secret("moving", "the-new-value", "api.example.com")
    assert fresh.shell(CALL) == "ok"
    fresh.allow()
    fresh.sandbox.rollback(before)
    assert (fresh.shell(CALL), sent(world)) == ("", ["the-new-value"])


def test_a_fixed_header_goes_to_forks_and_ends_with_its_policy(host, fresh, world):
    header = "api.example.com Authorization: fixed"
    assert (
        host.cli("policy", "set", fresh.sandbox.id, "--allow", "api.example.com", "--set-header", header).returncode
        == 0
    )
    with fresh.sandbox.fork()[0] as sandbox:
        fresh.allow("api.example.com")
        assert (Guest(sandbox).shell(CALL), fresh.shell(CALL)) == ("ok", "ok")
    assert sent(world) == ["fixed", "none"]
