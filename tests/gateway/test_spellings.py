"""Names, paths and addresses mean one thing however they are written. Nothing here is dialled."""

import posixpath
import re
from contextlib import suppress
from ipaddress import IPv6Address, ip_address, ip_network
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podbay.gateway.addresses import classify, opened
from podbay.gateway.aliases import Lookups, alias
from podbay.gateway.names import canonical_host
from podbay.gateway.paths import Path

PIECES = ["/", "/", "ok", "no", ".", "..", "%2e", "%2E%2e", "%2f", "%5c", "\\", ";", "%3b", "%25", "2f", "2e"]
paths = st.lists(st.sampled_from(PIECES), max_size=9).map(lambda pieces: "/ok/" + "".join(pieces))


@given(st.text("aZ09-_.x:[]%\0\r\n /@ß\u3002\uff11\u212a", max_size=12) | st.text(max_size=8))
@settings(max_examples=500)
def test_a_host_is_refused_or_comes_out_plain_and_stable(text):
    with suppress(ValueError):
        host = canonical_host(text)
        assert re.fullmatch(r"[a-z0-9_.:-]+", host)
        assert canonical_host(host) == host


@given(st.ip_addresses(v=4))
def test_every_spelling_of_an_address_is_that_address(address):
    a, b, c, d = address.packed
    forms = [
        f"{int(address)}",
        f"{int(address):#X}",
        f"0{a:o}.{b:#x}.{c * 256 + d}",
        f"{address}.",
        f"[::ffff:{address}]",
    ]
    assert {canonical_host(form) for form in forms} == {str(address)}


@pytest.mark.parametrize("text", ["", ".", "a..b", "a\0.b", "a\n", "::1%x.example", "1.2.3.4.5", "a.1", "a" * 64])
def test_a_doubtful_host_is_refused(text):
    with pytest.raises(ValueError, match="host"):
        canonical_host(text)


def as_origins_read(text):
    for decodings in range(3):
        for backslash in ("/", "_"):
            seen = text
            for _ in range(decodings):
                seen = unquote(seen)
            for parameters in (seen, re.sub(r";[^/]*", "", seen)):
                yield posixpath.normpath("/" + parameters.replace("\\", backslash).lstrip("/")) + "/"


@given(paths)
@settings(max_examples=1000)
def test_no_origin_reads_a_path_as_leaving_an_allowed_prefix_or_entering_a_denied_one(raw):
    try:
        path = Path.parse(raw)
    except ValueError:
        assert "%" in raw or "\\" in raw
        return
    assert Path.parse(path.text) == path
    for reading in as_origins_read(path.text):
        assert reading.startswith("/ok/") or not path.surely_under(Path.parse("/ok"))
        assert not reading.startswith("/ok/no/") or path.possibly_under(Path.parse("/ok/no"))


@pytest.mark.parametrize(
    "text",
    """0.0.0.0 127.9.9.9 10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 169.254.169.254 168.63.129.16 192.0.0.192 224.0.0.1
    255.255.255.255 198.18.0.1 198.19.255.1 :: ::1 ::127.0.0.1 ::ffff:100.64.0.1 64:ff9b::7f00:1 2002:7f00:1:: 2001::1
    fec0::1 fe80::1 fd00:ec2::254 ff02::1 100::1""".split(),  # noqa: SIM905
)
def test_an_internal_address_is_closed(text):
    assert classify(ip_address(text))


@pytest.mark.parametrize("text", ["192.0.2.1", "198.51.100.1", "203.0.113.1", "2001:db8::1", "172.32.0.1"])
def test_another_address_is_open_unless_it_is_the_hosts(text):
    assert (classify(ip_address(text)), classify(ip_address(text), own=True)) == (None, "host")


@given(st.ip_addresses(v=4))
def test_no_ipv4_address_can_be_smuggled_inside_an_ipv6_one(address):
    wrapped = [IPv6Address(f"{prefix}{address}") for prefix in ("::", "::ffff:", "::ffff:0:", "64:ff9b::", "2001::")]
    assert all(map(classify, [*wrapped, IPv6Address(0x2002 << 112 | int(address) << 80)]))


def test_a_wide_opening_leaves_the_host_and_metadata_closed():
    def opens(network, address, own=False):
        return opened(ip_address(address), [ip_network(network)], own=own)

    assert opens("0.0.0.0/0", "10.0.0.1") and opens("127.0.0.0/8", "127.0.0.1", own=True)
    assert not any(opens("0.0.0.0/0", address) for address in ("127.0.0.1", "169.254.169.254", "100.100.100.200"))
    assert not opens("10.0.0.0/8", "10.0.0.1", own=True) and opens("10.0.0.1/32", "10.0.0.1", own=True)


def test_aliases_never_change_because_snapshots_hold_them():
    assert alias("example.com") == "198.18.237.60"


def test_only_the_latest_lookups_are_kept():
    lookups = Lookups()
    lookups.add(f"{number}.example.com" for number in range(3000))
    assert len(list(lookups)) == 1024
    assert lookups.behind(alias("2999.example.com"))[0] == "2999.example.com"
