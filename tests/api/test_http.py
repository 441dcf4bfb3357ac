"""The HTTP API, as a client written from its description would use it."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.sync.client import connect


def events(response):
    fields = {}
    for line in response.iter_lines():
        if name := line.partition(": ")[0]:
            fields[name] = line.partition(": ")[2]
        elif not line and fields:
            event, fields = json.loads(fields["data"]) | {"id": fields.get("id"), "event": fields["event"]}, {}
            assert event["event"] == event["type"]
            yield event


def output(received):
    return b"".join(
        base64.b64decode(each["data_base64"], validate=True) for each in received if each["type"] == "stdout"
    )


def start(server, sandbox, command, **fields):
    reply = server.http.post(f"/v1/sandboxes/{sandbox.id}/commands", json={"command": command, **fields})
    assert reply.status_code == 201, reply.text
    return reply.json()


def test_the_whole_conversation_of_a_space_client(server):
    http = server.http
    created = http.post(
        "/v1/sandboxes", json={"template": "seed:latest", "runtime": "fc"}, headers={"Idempotency-Key": "c"}
    )
    assert created.status_code == 202
    path = f"/v1/sandboxes/{created.json()['sandbox_id']}"
    operation = http.get(f"/v1/operations/{created.json()['operation_id']}").json()
    assert (operation["state"], operation["kind"]) == ("succeeded", "create_sandbox")
    assert http.get(path).json()["state"] == "running"
    assert http.get(f"{path}/processes?limit=1").json() == {"data": [], "next_cursor": None}
    command = http.post(f"{path}/commands", json={"command": ["sh", "-c", "printf Hello"], "timeout": "30s"}).json()
    assert command["session_id"] == command["process_id"]
    assert command["attach"]["events_url"] == f"/v1/sessions/{command['session_id']}/events"
    received = list(
        events(
            http.get(command["attach"]["events_url"], headers={"Authorization": f"Bearer {command['attach']['token']}"})
        )
    )
    assert [each["type"] for each in received] == ["attached", "process_started", "stdout", "process_exited"]
    assert (output(received), received[-1]["exit_code"], received[-1]["output_truncated"]) == (b"Hello", 0, False)
    assert http.get(f"{path}/processes/{command['process_id']}").json()["exit_status"] == "exited"
    deleted = http.delete(path, headers={"Idempotency-Key": "d"})
    assert http.get(f"/v1/operations/{deleted.json()['operation_id']}").json()["state"] == "succeeded"
    assert http.delete(path, headers={"Idempotency-Key": "d"}).json() == deleted.json()
    assert http.get(path).status_code == 404


def test_every_route_needs_the_token(server):
    anonymous = httpx.Client(base_url=server.url, trust_env=False)
    routes = anonymous.get("/openapi.json").json()["paths"]
    assert len(routes) > 20
    for path, methods in routes.items():
        for method in methods if path not in ("/healthz", "/readyz") else ():
            for header in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}):
                assert anonymous.request(method, path, headers=header).status_code == 401, (method, path)


def test_an_attach_token_opens_one_session_and_nothing_else(server, shared):
    first, second = (start(server, shared, ["true"])["attach"] for _ in range(2))
    bearer = {"Authorization": f"Bearer {first['token']}"}
    assert server.http.get(first["events_url"], headers=bearer).status_code == 200
    assert server.http.get(second["events_url"], headers=bearer).json()["error"]["code"] == "unauthorized"
    assert server.http.get(first["events_url"]).status_code == 401
    assert server.http.get("/v1/sandboxes", headers=bearer).status_code == 401


def test_a_client_that_drops_picks_up_with_nothing_lost_or_doubled(server, shared):
    command = start(server, shared, "for n in $(seq 12); do echo $n; sleep 0.05; done")
    path, received, headers = f"/v1/sandboxes/{shared.id}/processes/{command['process_id']}/events", [], {}
    while not received or received[-1]["type"] != "process_exited":
        with server.http.stream("GET", path, headers=headers) as response:
            received.append(next(each for each in events(response) if each["id"] or each["type"] == "process_exited"))
        headers = {"Last-Event-ID": received[-1]["id"] or ""}
    assert output(received).split() == [b"%d" % n for n in range(1, 13)]
    for bad in ("x", "-1", "999"):
        assert server.http.get(path, headers={"Last-Event-ID": bad}).status_code == 400


def test_an_idempotency_key_does_the_work_once(server, shared):
    def send(text):
        body = {"command": f"echo {text} >> /tmp/once"}
        return server.http.post(f"/v1/sandboxes/{shared.id}/commands", json=body, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor() as threads:
        (process_id,) = {reply.json()["process_id"] for reply in threads.map(send, "aaaa")}
    shared.process(process_id).wait()
    assert shared.files.read_text("/tmp/once") == "a\n"
    assert (send("b").status_code, send("b").json()["code"]) == (409, "idempotency_conflict")


def test_pages_cover_a_listing_once_while_it_changes(server):
    boxes = [server.create(metadata={"paged": True}) for _ in range(3)]
    query, seen = {"metadata": "paged=true", "limit": 1}, []
    while query.get("cursor", True):
        page = server.http.get("/v1/sandboxes", params=query).json()
        seen += [each["id"] for each in page["data"]]
        server.connect(seen[-1]).delete()
        query["cursor"] = page["next_cursor"]
    assert seen == [box.id for box in reversed(boxes)]


JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"json": {}}, 422, "template: Field required"),
        ({"json": {"template": "base", "nmae": "x"}}, 422, "nmae"),
        ({"json": {"template": "base", "runtime": "docker"}}, 422, "runtime"),
        ({"json": {"template": "base", "resources": {"vcpu": 33}}}, 400, "resources.vcpu"),
        ({"json": {"template": "base", "env": {"A": "x" * 8193}}}, 400, "at most 8192"),
        ({"json": {"template": "base", "env": {"A": "\0"}}}, 400, "NUL"),
        ({"json": {"template": "base", "metadata": {"a": 1.5}}}, 400, "metadata"),
        ({"json": {"template": "../../etc"}}, 400, "a template is named"),
        ({"json": {"template": "base"}, "headers": {"Idempotency-Key": "k" * 1025}}, 400, "Idempotency-Key"),
        ({"content": b'{"template": "base", "name": "\\ud800"}', "headers": JSON}, 400, "name"),
        ({"content": b"{", "headers": JSON}, 400, "JSON"),
        ({"content": b"[" * 200_000, "headers": JSON}, 400, "body"),
        ({"content": b"template=base"}, 415, "application/json"),
        ({"content": bytes(17 * 2**20), "headers": JSON}, 413, "at most"),
        ({"content": [bytes(2**20)] * 17, "headers": JSON}, 413, "at most"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_clear_error(server, options, status, message):
    reply = server.http.post("/v1/sandboxes", **options)
    error = reply.json()
    assert (reply.status_code, error["code"], error["retryable"]) == (status, "invalid_request", False)
    assert message in error["message"]
    assert error["request_id"] == reply.headers["x-request-id"]


def test_bad_queries_and_routes_and_the_request_id(server):
    for query in ("cursor=nonsense", "limit=-1", "metadata=x", "state=happy"):
        assert server.http.get(f"/v1/sandboxes?{query}").status_code == 400
    reply = server.http.get("/v1/nothing", headers={"x-correlation-id": "mine"})
    assert (reply.json()["code"], reply.headers["x-request-id"]) == ("not_found", "mine")


def test_the_json_file_routes(server, shared):
    def call(verb, **body):
        return server.http.post(f"/v1/sandboxes/{shared.id}/files:{verb}", json=body)

    assert call("write", path="/tmp/j/a", data_base64="YWJj").json() == {"bytes_written": 3}
    entries = [{"path": "/tmp/j/a", "data_base64": "ZA==", "append": True}, {"path": "/tmp/j/b", "data_base64": ""}]
    assert call("write_batch", entries=entries).json() == {"files_written": 2}
    assert call("read", path="/tmp/j/a", offset=2).content == b"cd"
    assert call("write", path="/tmp/j/a", data_base64="!").status_code == 400
    assert {"key": "resource", "value": "path"} in call("stat", path="/tmp/j/c").json()["details"]


def test_templates_are_listed_and_can_be_pinned_by_digest(server):
    template = server.http.get("/v1/templates/base").json()
    assert template in server.http.get("/v1/templates").json()["data"]
    with server.create(f"base@{template['digest'][:19]}") as box:
        assert box.info().template_digest == template["digest"]


@pytest.mark.parametrize("transport", ["authorization_header", "sec_websocket_protocol", "first_frame"])
def test_the_websocket_carries_input_resizes_and_signals(server, shared, transport):
    attach = start(server, shared, "read x; stty size; echo got-$x; sleep 1000", pty={"cols": 80, "rows": 24})["attach"]
    options = {
        "authorization_header": {"additional_headers": {"Authorization": f"Bearer {attach['token']}"}},
        "sec_websocket_protocol": {"subprotocols": [attach["token"]]},
    }
    with connect(server.url.replace("http", "ws") + attach["url"], proxy=None, **options.get(transport, {})) as socket:
        if transport == "first_frame":
            socket.send(json.dumps({"type": "attach", "token": attach["token"]}))
        socket.send(json.dumps({"type": "resize", "cols": 91, "rows": 33}))
        socket.send(json.dumps({"type": "input", "seq": 1, "data_base64": base64.b64encode(b"it\n").decode()}))
        received = []
        while b"got-it" not in output(received):
            received.append(json.loads(socket.recv()))
        socket.send(json.dumps({"type": "signal", "seq": 2, "signal": 15}))
        received += map(json.loads, socket)
    assert b"33 91" in output(received)
    assert {"type": "input_accepted", "seq": 1} in received
    assert [each["exit_code"] for each in received if each["type"] == "process_exited"] == [143]


def test_a_websocket_with_a_wrong_token_gets_nothing(server, shared):
    with connect(
        server.url.replace("http", "ws") + start(server, shared, ["id"])["attach"]["url"], proxy=None
    ) as socket:
        socket.send(json.dumps({"type": "attach", "token": "att_9999999999.00"}))
        assert json.loads(socket.recv())["code"] == "unauthorized"
