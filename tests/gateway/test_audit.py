"""Decisions, their bounds, and the allowlists made from them."""

import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbay.gateway import Decision, Policy, Reason, suggest
from podbay.gateway.journal import Journal
from podbay.gateway.judge import Judge
from podbay.gateway.paths import Path
from podbay.sandboxes.audit import KEEP, Audit
from podbay.store.database import Database
from podbay.store.network import NetworkLedger


def request(method, host, path, reason=Reason.RULE, port=443):
    return Decision("http", reason, host, port, method, path)


def test_repeats_are_counted():
    journal = Journal()
    for now in (1.0, 2.0, 3.0):
        journal.add(request("GET", "example.com", "/"), now)
    assert [(each.time, each.count) for each in journal.take()] == [(1.0, 3)]
    assert journal.take() == []


def test_a_flood_is_bounded_and_counted_and_hides_nothing_that_was_allowed():
    journal = Journal()
    for number in range(5000):
        journal.add(request("GET", f"{number}.example.com", "/a" * 5000, Reason.NO_RULE), 1.0)
    journal.add(request("POST", "example.com", "/upload"), 2.0)
    *flood, last = journal.take()
    assert (len(flood), sum(each.count for each in flood)) == (1001, 5000)
    assert max(len(each.path) for each in flood) <= 256
    assert last.target == "POST example.com:443/upload"


def test_a_decision_survives_json_and_a_forged_one_does_not():
    decision = Decision("http", Reason.NO_RULE, "example.com", 8443, "GET", "/a*", inert=("token",), time=1.0)
    data = json.loads(json.dumps(decision.as_json()))
    assert (Decision.from_json(data), data["permit"]) == (decision, "GET example.com:8443/a%2A")
    for forged in ({"host": "\x1b[2J"}, {"port": "1"}, {"kind": "other"}):
        with pytest.raises(ValueError, match="not a decision"):
            Decision.from_json(data | forged)


def test_the_suggestion_is_one_narrow_rule_for_each_place():
    decisions = [
        request("GET", "a.example.com", "/simple/one/"),
        request("HEAD", "a.example.com", "/simple/two", port=80),
        request("GET", "denied.example.com", "/", Reason.DENY_RULE),
        request("GET", "secret.example.com", "/", Reason.SECRET),
        Decision("dns", Reason.PUBLIC, "unused.example.com"),
        Decision("dns", Reason.NO_RULE, "a.example.com"),
        Decision("dns", Reason.NO_RULE, "blocked.example.com"),
        Decision("tcp", Reason.NO_RULE, "db.example.com", 5432),
    ]
    assert suggest(decisions) == ["GET,HEAD a.example.com/simple", "blocked.example.com", "tcp://db.example.com:5432"]
    assert suggest(decisions, refused=False) == ["GET,HEAD a.example.com/simple"]


@given(
    st.lists(
        st.builds(
            request,
            st.sampled_from(["GET", "POST"]),
            st.sampled_from(["a.example.com", "198.51.100.1", "2001:db8::1"]),
            st.lists(st.sampled_from(["/a", "/24", "/", "/@s%2fn", "/..", "/*", "/b;c"]), min_size=1, max_size=3).map(
                "".join
            ),
            port=st.sampled_from([80, 443, 8443]),
        )
    )
)
def test_the_suggestion_allows_every_request_that_it_was_made_from(decisions):
    judge = Judge(Policy.parse(suggest(decisions)))
    for each in decisions:
        assert judge.terms(each.host, each.port).request(each.method, Path.parse(each.path)).reason is Reason.RULE


def test_the_stored_audit_is_bounded_and_refusals_do_not_push_out_what_was_allowed(host, fresh):
    box = fresh.sandbox
    with closing(Database(host.path / "podbay.db")) as database:
        audit = Audit(NetworkLedger(database))
        audit.record(box.id, [request("GET", "allowed.example.com", "/")])
        for batch in range(3 * KEEP // 500):
            audit.record(box.id, [request("GET", "example.com", f"/{batch}/{n}", Reason.NO_RULE) for n in range(500)])
        first, *rest = box.audit()
        assert (first.host, rest[-1].path) == ("allowed.example.com", f"/{batch}/499")
        assert KEEP <= len(rest) <= 1.1 * KEEP
        box.delete()
        assert audit.read(box.id) == []
