"""A guest uses secrets that it never sees."""

import asyncio
import base64
import subprocess

from podbay.gateway import Secret, placeholder
from tests.gateway.clients import GRPC, WEBSOCKET
from tests.gateway.rig import until

VALUE = "tok-4f9c/2b+7e1d5a"
MASK = "*" * len(VALUE)
MARK = placeholder("token")
BEARER = ("-H", f"Authorization: Bearer {MARK}")
API = "https://api.example.com"


def token(*hosts, value=VALUE, header=None):
    return [Secret.parse("token", value, hosts or ["api.example.com"], header=header)]


def credentials(world):
    return [seen.all("authorization") for seen in world.log.requests]


async def test_the_value_goes_only_to_its_host_and_only_over_verified_tls(box, world):
    await box.allow("other.example.com", secrets=token("api.example.com", "forged.example.com"))
    for url in (API, "http://api.example.com", "https://other.example.com"):
        assert await box.status(*BEARER, url) == "200"
    assert await box.status(*BEARER, "https://forged.example.com") == "502 bad_certificate"
    assert credentials(world) == [[f"Bearer {VALUE}"], [f"Bearer {MARK}"], [f"Bearer {MARK}"]]
    audit = await box.audit("http")
    assert [(each.secrets, each.inert) for each in audit[:3]] == [(("token",), ()), ((), ("token",)), ((), ("token",))]
    assert VALUE not in repr(audit)


async def test_a_binding_to_methods_and_a_path_holds_on_the_public_network(box, world):
    await box.allow(network="public", secrets=token("GET api.example.com/v1", header="Authorization: Bearer {}"))
    for arguments in (
        [f"{API}/v1/a"],
        ["-d", "x", f"{API}/v1/a"],
        ["--path-as-is", f"{API}/v1/../v2"],
        [f"{API}/v1%2Fa"],
    ):
        assert await box.status(*arguments) == "200"
    assert credentials(world) == [[f"Bearer {VALUE}"], [], [], []]


async def test_a_redirect_does_not_carry_the_value_away(box, world):
    await box.allow("other.example.com", secrets=token())
    url = f"{API}/redirect/https%3A%2F%2Fother.example.com%2F"
    assert await box.status(*BEARER, url) == "302"
    assert await box.status(*BEARER, "--location-trusted", url) == "200"
    assert credentials(world)[1:] == [[f"Bearer {VALUE}"], [f"Bearer {MARK}"]]


async def test_a_reflected_value_is_masked(box, world):
    await box.allow(secrets=token())
    for how in ("plain", "bytewise", "gzip"):
        result = await box.curl(*BEARER, "--compressed", "-D", "-", f"{API}/reflect/{how}")
        assert (result.code, f"you sent Bearer {MASK}\n" in result.out, VALUE in result.out) == (0, True, False)
    assert "**********" in (await box.curl(*BEARER, f"{API}/reflect/base64")).out
    basic = (await box.curl("-u", f"me:{MARK}", f"{API}/reflect/plain")).out
    assert set(basic.removeprefix("you sent Basic ").strip()) == {"*"}
    assert await box.status(*BEARER, f"{API}/reflect/br") == "502 bad_response"
    assert {value for seen in world.log.requests for value in seen.all("accept-encoding")} == {"identity"}


async def test_conversations_are_masked_without_stalling(box):
    await box.allow(secrets=token("ws.example.com", "grpc.example.com"))
    messages = ["ends like it: tok-", "who"]
    expected = [messages[0], f"Bearer {MASK}"]
    assert await box.python(f"{WEBSOCKET}\nconverse({messages}, 'Authorization: Bearer {MARK}\\r\\n')") == expected
    lines = await box.node(f"{GRPC}\ncall('/Echo/Chat', {messages}, {{authorization: 'Bearer {MARK}'}})")
    assert lines == [*expected, f"trailers 0 Bearer {MASK}"]


async def test_a_placeholder_in_a_body_query_or_descriptive_header_stays_text(box, world):
    await box.allow(secrets=token())
    await box.curl("-d", MARK, "-A", MARK, "-H", f"X-Api-Key: {MARK}", f"{API}/?key={MARK}")
    (seen,) = world.log.requests
    assert (seen.body.decode(), seen.target, seen.all("user-agent")) == (MARK, f"/?key={MARK}", [MARK])
    assert seen.all("x-api-key") == [VALUE]
    assert (await box.audit("http"))[0].inert == ("token",)


async def test_the_guests_own_credential_is_refused_or_replaced(box, world):
    theirs = ("-H", "Authorization: Bearer theirs")
    await box.allow(secrets=token())
    assert await box.status(*theirs, API) == "403 foreign_credential"
    assert await box.status(*BEARER, "-H", "X-Api-Key: theirs", API) == "403 foreign_credential"
    await box.allow(secrets=token(header="Authorization: Bearer {}"))
    await box.curl(*theirs, *theirs, API)
    await box.curl(*theirs, *BEARER, API)
    assert credentials(world) == [[f"Bearer {VALUE}"]] * 2


async def test_the_value_stays_out_of_the_hpack_table(box, world):
    await box.allow(secrets=token("h2.example.com", header="X-Key: {}"))
    await box.curl("https://h2.example.com/")
    (seen,) = world.log.requests
    assert seen.all("x-key") == [VALUE]
    assert "x-key" in seen.all("never-indexed")


async def test_git_pushes_with_basic_auth_on_the_public_network(box, world):
    repository = world.repositories / f"{box.id}.git"
    subprocess.run(["git", "init", "-q", "--bare", repository], check=True)
    await box.allow(network="public", secrets=token("git.example.com"))
    script = f"""set -e; git init -q work; cd work; head -c 2000000 /dev/urandom >file; git add file
        git -c user.name=a -c user.email=a@example.com commit -qm pushed
        git push -q https://me:$TOKEN@git.example.com/git/{repository.name} HEAD:refs/heads/main"""
    result = await box.run("sh", "-c", script, env={"TOKEN": MARK})
    assert result.code == 0, result.err
    assert subprocess.check_output(["git", "-C", repository, "log", "--format=%s", "main"]) == b"pushed\n"
    assert credentials(world)[-1] == ["Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()]


async def test_rotation_keeps_streams_and_masks_the_old_value_and_detaching_cuts_them(box, world):
    await box.allow("api.example.com", secrets=token())
    waiting = asyncio.create_task(box.status(*BEARER, f"{API}/wait"))
    await until(lambda: world.log.requests)
    await box.allow("api.example.com", secrets=token(value="the-second-value"))
    old = base64.urlsafe_b64encode(f"HTTP/1.0 200 OK\r\n\r\n{VALUE}".encode()).decode()
    assert (await box.curl(*BEARER, f"{API}/raw/{old}")).out == MASK
    assert credentials(world)[-1] == ["Bearer the-second-value"]
    assert not waiting.done()
    await box.allow("api.example.com")
    assert await waiting == "000"


async def test_a_neighbour_with_the_same_address_and_placeholder_gets_nothing(rig, world):
    owner, neighbour = rig.box(), rig.box()
    await owner.allow("second.example.com", secrets=token())
    await neighbour.allow("api.example.com")
    await owner.curl(*BEARER, API)
    await neighbour.curl(*BEARER, API)
    assert credentials(world) == [[f"Bearer {VALUE}"], [f"Bearer {MARK}"]]
    assert (await neighbour.curl("https://second.example.com")).code == 6
    assert "second.example.com" not in repr(await owner.audit())
