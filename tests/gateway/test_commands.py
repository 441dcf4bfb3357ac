"""Rules, secrets and the audit as a user meets them: through the CLI and HTTP."""

import base64
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from podbay.gateway import placeholder
from tests.gateway.guest import Guest, meanwhile
from tests.gateway.world import BANNER_PORT, ORIGIN, SECOND
from tests.rig import descendants, until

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


def memory_of(pid):
    """All that a process can write, in pieces. In a VMM that includes the guest's memory."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw", Path(f"/proc/{pid}/maps").read_text()):
            for at in range(int(start, 16), int(end, 16), 1 << 24):
                with suppress(OSError):
                    memory.seek(at)
                    yield memory.read(min((1 << 24) + 256, int(end, 16) - at))


def files_of(folder):
    """A guest's disk is sparse, and only what has been written is read."""
    for path in folder.rglob("*"):
        if path.is_file() and "images" not in path.relative_to(folder).parts:
            with suppress(OSError), path.open("rb", buffering=0) as file:
                end = 0
                while True:
                    start = file.seek(end, os.SEEK_DATA)
                    end = file.seek(start, os.SEEK_HOLE)
                    yield os.pread(file.fileno(), end - start, start)


def test_no_value_or_key_is_in_a_guest_a_file_a_log_an_answer_or_a_process_list(host, world):
    value, mark = "never-to-be-seen-7c1f", placeholder("unseen")
    podbay(host, "secret", "set", "unseen", "--host", "api.example.com", input=value.encode())
    answers = [host.http.get(path).content for path in ("/v1/secrets", "/v1/secrets/unseen")]
    for body in ({"value": value}, {"value": [value], "hosts": []}, {"value": f"{value}\n", "hosts": ["example.com"]}):
        answers.append((reply := host.http.put("/v1/secrets/unseen", json=body)).content)
        assert reply.is_client_error
    with host.guest(secrets=["unseen"]) as box:
        box.shell(f"""
            curl -sSi -H "Authorization: Bearer $UNSEEN" {API}/reflect/plain {API}/reflect/gzip | tee /kept
            curl -sSi -u me:$UNSEEN {API}/reflect/plain >>/kept; env >>/kept; sync
        """)
        assert world.log.requests[0].all("authorization") == [f"Bearer {value}"]
        answers += [host.http.get(f"/v1/sandboxes/{box.id}{path}").content for path in ("", "/audit", "/network")]
        vmm = host.vmm_pid(box.id)
        processes = {host.pid, vmm, *descendants(host.pid)}
        told = [Path(f"/proc/{pid}/{name}").read_bytes() for pid in processes for name in ("cmdline", "environ")]
        key = (host.path / "authority.pem").read_bytes().splitlines()[2]
        hidden = {value.encode(), base64.b64encode(f"me:{value}".encode())}

        def found(pieces, *more):
            return {needle for piece in pieces for needle in (*hidden, *more) if needle in piece}

        # The placeholder shows that each search looks in the right place.
        assert found(memory_of(vmm), key, mark.encode()) == {mark.encode()}
        assert found(files_of(host.path), mark.encode()) == {mark.encode()}
        assert found(answers + told, key, mark.encode()) == {mark.encode()}
