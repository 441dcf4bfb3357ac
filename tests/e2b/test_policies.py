"""E2B's lists, where allow beats deny, as policies, where deny wins."""

from ipaddress import IPv4Address, IPv4Network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbay import InvalidRequest
from podbay.e2b.network import Egress
from podbay.gateway.judge import Judge

BLOCK = IPv4Network("198.51.100.0/27")
ranges = st.lists(st.sampled_from([each for bits in (0, 1, 3, 5) for each in BLOCK.subnets(bits)]), max_size=4)


@given(ranges, ranges, st.booleans(), st.integers(0, 40))
def test_an_address_is_open_if_it_is_allowed_or_not_denied(allow, deny, deny_all, offset):
    address = IPv4Address("198.51.100.0") + offset
    deny = deny + [IPv4Network("0.0.0.0/0")] * deny_all
    policy = Egress(allowOut=[*map(str, allow)], denyOut=[*map(str, deny)]).policy(None)
    expected = any(address in each for each in allow) or not any(address in each for each in deny)
    assert Judge(policy).terms(str(address), 5432).tunnel().reason.allows == expected


def test_the_internet_is_open_unless_it_is_turned_off():
    assert [Egress().policy(internet).public for internet in (None, True, False)] == [True, True, False]
    assert Egress(allowOut=["*.example.com"]).policy(False).as_json()["allow"] == ["*.example.com"]


@pytest.mark.parametrize("entry", ["tcp://example.com:22", "@docs", "GET example.com", "example.com/path"])
def test_an_entry_cannot_be_one_of_podbays_own_rules(entry):
    with pytest.raises(InvalidRequest):
        Egress(allowOut=[entry]).policy(False)
