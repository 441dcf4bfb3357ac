"""Rules, policies and what they decide. Nothing here is dialled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbay.errors import InvalidRequest
from podbay.gateway import Policy, Secret
from podbay.gateway.judge import Judge
from podbay.gateway.paths import Path
from podbay.gateway.rules import parse_rule


def reason(policy, host, port=443, method="GET", path="/"):
    return Judge(policy).terms(host, port).request(method, Path.parse(path)).reason


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("Example.COM.", "example.com"),
        ("head, get *.example.com:8443/a/../b/", "GET,HEAD *.example.com:8443/b"),
        ("straße.example", "xn--strae-oqa.example"),
        ("tcp://198.51.100.0/24:22", "tcp://198.51.100.0/24:22"),
        ("tcp://[2001:DB8:0::]/32:*", "tcp://[2001:db8::]/32:*"),
        ("0xc6.51.25601", "198.51.100.1"),
        ("198.51.100.1/32", "198.51.100.1"),
    ],
)
def test_a_rule_has_one_spelling(text, canonical):
    assert str(parse_rule(text)) == canonical


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected"),
        ("*", "a wildcard is written"),
        ("a.*.example.com", "a wildcard is written"),
        ("*.com", "anyone can register"),
        ("*.co.uk", "anyone can register"),
        ("https://example.com", "leave out 'https://'"),
        ("tcp://example.com", "needs a port"),
        ("GET tcp://example.com:22", "no method or path"),
        ("TRACE example.com", "method TRACE"),
        ("example.com:0", "from 1 to 65535"),
        ("example.com/v1/*", "plain prefix"),
        ("user@example.com", "not a valid name"),
        ("198.51.100.1/24", "host bits"),
        ("[::1%x.example.com]", "not a valid address"),
        ("@docs", "no rule set '@docs'"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        Policy.parse([text])


@given(
    st.tuples(
        st.sampled_from(["", "", "GET ", "post,GET ", "tcp://"]),
        st.sampled_from(["a.example", "*.É.example", "1", "0x7f.1", "[::ffff:1.2.3.4]", "10.0.0.0/8", "[fc00::]/7"]),
        st.sampled_from(["", "", ":*", ":080"]),
        st.lists(st.sampled_from(["/", "/24", "/a", "/..", "/%2f", "%41", "%25", ":1"]), max_size=4).map("".join),
    ).map("".join)
)
def test_a_policy_means_the_same_after_being_stored(text):
    try:
        policy = Policy.parse([text], [text])
    except InvalidRequest as error:
        assert repr(text) in error.message
    else:
        assert Policy.parse(**policy.as_json()) == policy


def test_what_a_host_rule_covers():
    policy = Policy.parse(["*.example.com", "GET,HEAD example.org:8443/simple"])
    hosts = ("a.example.com", "a.b.example.com", "example.com", "aexample.com", "a.example.com.example.net")
    assert [reason(policy, host) for host in hosts] == ["rule", "rule", "no_rule", "no_rule", "no_rule"]
    assert [reason(policy, "a.example.com", port) for port in (80, 8443)] == ["rule", "no_rule"]
    requests = (
        (8443, "HEAD", "/simple/a"),
        (8443, "PUT", "/simple"),
        (8443, "GET", "/simpler"),
        (443, "GET", "/simple"),
    )
    assert [reason(policy, "example.org", *request) for request in requests] == ["rule", *["no_rule"] * 3]
    assert Judge(policy).terms("a.example.com", 443).tunnel().reason == "no_rule"
    assert reason(Policy.parse([]), "example.com") == "no_rule"


def test_a_deny_rule_covers_every_port_and_beats_a_secret():
    policy = Policy.parse(["tcp://a.example.com:22"], ["*.com"], "public")
    judge = Judge(policy, [Secret.parse("token", "value", ["a.example.com"])])
    verdicts = (judge.name("a.example.com"), judge.terms("a.example.com", 22).tunnel())
    assert {each.reason for each in (*verdicts, judge.terms("a.example.com", 443).request("GET", None))} == {
        "deny_rule"
    }
    assert reason(policy, "example.org") == "public"


def test_rule_sets_nest_and_cannot_loop():
    sets = {"docs": ["GET docs.example.com", "@more"], "more": ["example.org"], "loop": ["@loop"]}
    assert Policy.parse(["@docs", "example.org"], rule_sets=sets) == Policy.parse(
        ["GET docs.example.com", "example.org"]
    )
    with pytest.raises(InvalidRequest, match="includes itself"):
        Policy.parse(["@loop"], rule_sets=sets)


def test_spaces_policy_maps_onto_rules():
    allow = [{"domain": "example.com"}, {"wildcard_domain": "example.org"}, {"ip": "2001:db8::1"}]
    egress = {"default_action": "allow", "allow": allow, "deny": [{"cidr": "198.51.100.0/24"}]}
    assert Policy.from_space({"egress": egress}).as_json() == {
        "allow": ["example.com", "*.example.org", "tcp://[2001:db8::1]:*"],
        "deny": ["tcp://198.51.100.0/24:*"],
        "network": "public",
    }
    assert Policy.from_space({}) == Policy()


@pytest.mark.parametrize(
    "egress",
    [
        {"default_action": "maybe"},
        {"allow": "example.com"},
        {"allow": [{"domain": "tcp://example.com:22"}]},
        {"allow": [{"ip": "example.com"}]},
        {"allow": [{"domain": "example.com", "ip": "198.51.100.1"}]},
        {"proxy": "http://example.com"},
    ],
)
def test_a_bad_space_policy_is_refused(egress):
    with pytest.raises(InvalidRequest, match="network_policy"):
        Policy.from_space({"egress": egress})


@pytest.mark.parametrize("extra", [{"version": "v2"}, {"network_credential_rules": [{}]}, {"ingress": {}}])
def test_what_a_space_policy_asks_beyond_egress_is_not_silently_dropped(extra):
    with pytest.raises(InvalidRequest, match="network_policy"):
        Policy.from_space({"egress": {"default_action": "deny"}} | extra)
