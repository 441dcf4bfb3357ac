"""Guests trust the gateway and what the host trusts, however a program is started."""

import pytest

from podbay.gateway import trust_environment

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
CLIENTS = """
    curl -sS https://api.example.com/
    python3 -c 'from urllib.request import urlopen; print(urlopen("https://api.example.com/").read().decode(), end="")'
    node -e 'require("https").get("https://api.example.com/", body => body.pipe(process.stdout))'
"""


@pytest.mark.parametrize("rules", [{"allow": ["api.example.com"]}, {"network": "public"}], ids=["inspected", "public"])
def test_trust_survives_sudo(box, rules):
    box.sandbox.set_network(**rules)
    assert box.run("sudo", "bash", "-ec", CLIENTS, user="user", check=True).stdout == "okokok"


def test_sudo_keeps_the_variables_for_programs_that_carry_their_own_roots(box):
    kept = box.run("sudo", "env", user="user", check=True).stdout.splitlines()
    assert {f"{name}={value}" for name, value in trust_environment(BUNDLE).items()} <= set(kept)
    assert {"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CARGO_HTTP_CAINFO"} <= set(
        trust_environment(BUNDLE)
    )


def test_trust_survives_update_ca_certificates(fresh):
    fresh.shell("update-ca-certificates")
    fresh.allow("api.example.com")
    assert fresh.shell(CLIENTS) == "okokok"
    fresh.allow(network="public")
    assert fresh.status("https://api.example.com/") == "200"
