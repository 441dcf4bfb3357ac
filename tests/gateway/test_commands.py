"""Rules, secrets and the audit as a user meets them: through the CLI and HTTP."""

import json
import re

from podbay.gateway import placeholder
from tests.gateway.guest import Guest, meanwhile
from tests.gateway.world import BANNER_PORT, ORIGIN, SECOND
from tests.rig import until

API = "https://api.example.com"


def podbay(host, *words, **options):
    result = host.cli(*words, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


def test_run_ends_by_saying_what_was_blocked_and_its_advice_works(host, world):
    script = f"""curl -s -w '%{{http_code}} ' -o /dev/null -d x {API}/v1/items
        curl -s http://other.example.com/; curl -s http://no.example.com/; curl -s -o /dev/null http://missing.example.com/
        head -n 1 </dev/tcp/{ORIGIN}/{BANNER_PORT}"""
    rules = ["--allow", "GET api.example.com", "--allow", "missing.example.com", "--deny", "no.example.com"]
    said = host.cli("run", *rules, "--", "bash", "-c", script).stderr.decode()
    assert [line for line in said.splitlines() if re.match("podbay: (blocked|could not)", line)] == [
        "podbay: blocked POST api.example.com:443/v1/items; to permit it: --allow 'POST api.example.com/v1/items'",
        "podbay: blocked other.example.com; to permit it: --allow other.example.com",
        "podbay: blocked no.example.com; the rule 'no.example.com' denies it",
        "podbay: could not reach GET missing.example.com:80/; the name has no address",
        f"podbay: blocked {ORIGIN}:{BANNER_PORT}; to permit it: --allow tcp://{ORIGIN}:{BANNER_PORT}",
    ]
    assert (world.log.requests, world.log.streams) == ([], [])
    advice = [f"--allow={rule}" for rule in re.findall(r"--allow '?([^'\n]+)", said)]
    assert podbay(host, "run", *rules, *advice, "--", "bash", "-c", script) == "200 okhello\n"


def test_the_saved_suggestion_from_a_public_run_serves_that_run_and_no_more(host, fresh):
    work = f"""curl -fsS {API}/a http://files.example.com/pub/a http://files.example.com/pub/b
        head -n 1 </dev/tcp/db.example.com/{BANNER_PORT}"""
    podbay(host, "policy", "set", fresh.id, "--net", "public")
    assert fresh.shell(work) == "okokokhello\n"
    rules = ["api.example.com", f"tcp://db.example.com:{BANNER_PORT}", "GET files.example.com/pub"]
    assert podbay(host, "policy", "suggest", fresh.id, "--save", "job").splitlines() == rules
    podbay(host, "policy", "set", fresh.id, "--allow", "@job", "--allow", "@docs")
    assert fresh.shell(work) == "okokokhello\n"
    assert fresh.statuses("http://files.example.com/private", "http://docs.example.com/") == ["403 no_rule", "200"]
    assert json.loads(podbay(host, "policy", "suggest", fresh.id, "--json", "--allowed-only")) == sorted(
        [*rules, "GET docs.example.com"], key=lambda rule: rule.split()[-1].removeprefix("tcp://")
    )
    assert host.http.delete("/v1/rule-sets/job").is_success
    refused = host.cli("policy", "set", fresh.id, "--allow", "@job")
    assert refused.returncode and b"no rule set '@job'; this server has @docs" in refused.stderr


def test_the_audit_is_listed_and_followed_until_the_sandbox_goes(host, fresh):
    fresh.allow("GET api.example.com")
    with host.spawn("audit", fresh.id, "--follow", text=True) as follower:
        fresh.statuses("http://api.example.com/a?private", ("-X", "PUT", "http://api.example.com/a"))
        followed = [follower.stdout.readline().split(maxsplit=1)[1] for _ in range(len(fresh.audit()))]
        table, listed = podbay(host, "audit", fresh.id), json.loads(podbay(host, "audit", fresh.id, "--json"))
        fresh.sandbox.delete()
    assert follower.returncode == 0
    assert followed[-2:] == [
        "allowed GET api.example.com:80/a (rule)\n",
        "refused PUT api.example.com:80/a (no_rule)\n",
    ]
    assert re.search(r"refused +http +PUT api.example.com:80/a +1 +no_rule +no rule allows it", table)
    assert (listed[0]["kind"], listed[-1]["permit"]) == ("dns", "PUT api.example.com/a")
    assert "private" not in table + str(listed)


def test_a_space_policy_is_enforced_from_creation(host, world):
    allow = [{"domain": "example.com"}, {"wildcard_domain": "*.example.com"}, {"ip": ORIGIN}]
    egress = {"default_action": "deny", "allow": allow, "deny": [{"cidr": f"{SECOND}/32"}]}
    policy = {"version": "v1", "egress": egress, "tls_interception": "on"}
    created = host.http.post("/v1/sandboxes", json={"template": "seed", "network_policy": policy})
    assert created.is_success, created.text
    with host.connect(created.json()["sandbox_id"]) as sandbox:
        box = Guest(sandbox)
        urls = ("https://example.com/", API, "https://second.example.com", "https://example.org")
        assert box.statuses(*urls) == ["200", "200", "403 deny_rule", "000"]
        assert box.banner(ORIGIN) == "hello\n"
        both = host.http.put(f"/v1/sandboxes/{box.id}/network", json={"network_policy": policy, "network": "public"})
        assert both.status_code == 400
    assert len(world.log.requests) == 2


def test_a_secret_from_setting_to_removal_on_an_origin_pinned_to_a_loopback_port(host, box, world):
    def sent():
        box.shell('curl -s -H "Authorization: Bearer ${KEY:-none}" https://pinned.example.com:8443/ || true')
        return world.log.requests.pop().all("authorization") if world.log.requests else None

    setting = ("secret", "set", "forge", "--host", "pinned.example.com:8443", "--env", "KEY")
    podbay(host, *setting, input=b"first-value\n")
    podbay(host, "policy", "set", box.id, "--secret", "forge")
    assert (box.shell("printf $KEY"), sent()) == (placeholder("forge"), ["Bearer first-value"])
    podbay(host, *setting, input=b"second-value\r\n")
    assert sent() == ["Bearer second-value"]
    assert re.search(r"forge +KEY +pinned.example.com:8443", podbay(host, "secret", "ls"))

    assert b"no longer has the secret forge" in host.cli("policy", "set", box.id).stderr
    assert sent() is None
    box.allow("pinned.example.com:8443", secrets=["forge"])
    waiting = meanwhile(box.status, "-H", f"X-Key: {placeholder('forge')}", "https://pinned.example.com:8443/wait")
    until(lambda: world.log.requests).clear()
    podbay(host, "secret", "rm", "forge")
    assert (waiting.result(), sent()) == ("000", ["Bearer none"])
    assert b"there is no secret 'forge'" in host.cli("create", "--secret", "forge").stderr
    podbay(host, *setting, input=b"a-later-value")
    assert sent() == ["Bearer none"]
