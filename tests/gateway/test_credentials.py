"""A guest uses secrets that it never sees."""

import base64
import subprocess

import pytest

from podbay.gateway import placeholder
from tests.gateway.clients import GRPC, WEBSOCKET
from tests.gateway.guest import meanwhile
from tests.rig import until

VALUE = "tok-4f9c/2b+7e1d5a"
MASK = "*" * len(VALUE)
MARK = placeholder("token")
BEARER = ("-H", f"Authorization: Bearer {MARK}")
API = "https://api.example.com"


@pytest.fixture
def token(host):
    """Stores the secret, and returns the list that attaches it."""

    def store(*hosts, value=VALUE, **options):
        return [host.secret("token", value, *hosts or ["api.example.com"], **options).name]

    return store


def credentials(world):
    return [seen.all("authorization") for seen in world.log.requests]


def test_the_value_goes_only_to_its_host_and_only_over_verified_tls(box, world, token):
    box.allow("other.example.com", secrets=token("api.example.com", "forged.example.com"))
    for url in (API, "http://api.example.com", "https://other.example.com"):
        assert box.status(*BEARER, url) == "200"
    assert box.status(*BEARER, "https://forged.example.com") == "502 bad_certificate"
    assert credentials(world) == [[f"Bearer {VALUE}"], [f"Bearer {MARK}"], [f"Bearer {MARK}"]]
    audit = box.audit("http")
    assert [(each.secrets, each.inert) for each in audit[:3]] == [(["token"], []), ([], ["token"]), ([], ["token"])]
    assert VALUE not in repr(audit)


def test_a_binding_to_methods_and_a_path_holds_on_the_public_network(box, world, token):
    box.allow(network="public", secrets=token("GET api.example.com/v1", header="Authorization: Bearer {}"))
    for arguments in (
        [f"{API}/v1/a"],
        ["-d", "x", f"{API}/v1/a"],
        ["--path-as-is", f"{API}/v1/../v2"],
        [f"{API}/v1%2Fa"],
    ):
        assert box.status(*arguments) == "200"
    assert credentials(world) == [[f"Bearer {VALUE}"], [], [], []]


def test_a_reflected_value_is_masked(box, world, token):
    box.allow(secrets=token())
    for how in ("plain", "bytewise", "gzip"):
        result = box.curl(*BEARER, "--compressed", "-D", "-", f"{API}/reflect/{how}")
        assert (result.exit_code, f"you sent Bearer {MASK}\n" in result.stdout, VALUE in result.stdout) == (
            0,
            True,
            False,
        )
    assert "**********" in (box.curl(*BEARER, f"{API}/reflect/base64")).stdout
    basic = (box.curl("-u", f"me:{MARK}", f"{API}/reflect/plain")).stdout
    assert set(basic.removeprefix("you sent Basic ").strip()) == {"*"}
    assert box.status(*BEARER, f"{API}/reflect/br") == "502 bad_response"
    assert {value for seen in world.log.requests for value in seen.all("accept-encoding")} == {"identity"}


def test_conversations_are_masked_without_stalling(box, token):
    box.allow(secrets=token("ws.example.com", "grpc.example.com"))
    messages = ["ends like it: tok-", "who"]
    expected = [messages[0], f"Bearer {MASK}"]
    assert box.python(f"{WEBSOCKET}\nconverse({messages}, 'Authorization: Bearer {MARK}\\r\\n')") == expected
    lines = box.node(f"{GRPC}\ncall('/Echo/Chat', {messages}, {{authorization: 'Bearer {MARK}'}})")
    assert lines == [*expected, f"trailers 0 Bearer {MASK}"]


def test_a_placeholder_in_a_body_query_or_descriptive_header_stays_text(box, world, token):
    box.allow(secrets=token())
    box.curl("-d", MARK, "-A", MARK, "-H", f"X-Api-Key: {MARK}", f"{API}/?key={MARK}")
    (seen,) = world.log.requests
    assert (seen.body.decode(), seen.target, seen.all("user-agent")) == (MARK, f"/?key={MARK}", [MARK])
    assert seen.all("x-api-key") == [VALUE]
    assert (box.audit("http"))[0].inert == ["token"]


def test_a_tools_other_headers_pass_where_a_secret_applies(box, world, token):
    own = {"npm-auth-type": "web", "npm-session": "1f", "user-agent": 'pip/25 {"ci":null}', "if-none-match": '"a"'}
    box.allow(secrets=token())
    assert box.status(*BEARER, *(f"-H{name}: {value}" for name, value in own.items()), API) == "200"
    assert own.items() <= {name.lower(): value for name, value in world.log.requests[0].headers}.items()


def test_git_pushes_with_basic_auth_on_the_public_network(box, world, token):
    repository = world.repositories / f"{box.id}.git"
    subprocess.run(["git", "init", "-q", "--bare", repository], check=True)
    box.allow(network="public", secrets=token("git.example.com"))
    script = f"""cd $(mktemp -d); git init -q; head -c 2000000 /dev/urandom >file; git add file
        git -c user.name=a -c user.email=a@example.com commit -qm pushed
        git push -q https://me:$TOKEN@git.example.com/git/{repository.name} HEAD:refs/heads/main"""
    box.shell(script)
    assert subprocess.check_output(["git", "-C", repository, "log", "--format=%s", "main"]) == b"pushed\n"
    assert credentials(world)[-1] == ["Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()]


def test_rotation_keeps_streams_and_masks_the_old_value_and_detaching_cuts_them(box, world, token):
    box.allow("api.example.com", secrets=token())
    waiting = meanwhile(box.status, *BEARER, f"{API}/wait")
    until(lambda: world.log.requests)
    token(value="the-second-value")
    old = base64.urlsafe_b64encode(f"HTTP/1.0 200 OK\r\n\r\n{VALUE}".encode()).decode()
    assert (box.curl(*BEARER, f"{API}/raw/{old}")).stdout == MASK
    assert credentials(world)[-1] == ["Bearer the-second-value"]
    assert not waiting.done()
    box.allow("api.example.com")
    assert waiting.result() == "000"
