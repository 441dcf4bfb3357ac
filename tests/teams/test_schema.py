"""Schemathesis makes up requests from our OpenAPI document. None may be answered with a 500."""

import os

import hypothesis
import pytest
import schemathesis

from tests.rig import PATIENCE, Server

EXAMPLES = int(os.environ.get("PODBAY_TEST_EXAMPLES", 5))
# These would end the server, fetch packages, or never end.
LEFT_OUT = r":restart$|:prepare$|:prune$|/backup$|(hold|events|watch)$"
schemathesis.serializer.alias(["application/x-tar", "application/vnd.podbay.sandbox"], "application/octet-stream")


@pytest.fixture(scope="module")
def own(server):
    with Server("[pool]\nsize = 0\n[limits]\nsandboxes = 1") as running:
        yield running


@pytest.fixture(scope="module")
def document(own):
    return schemathesis.openapi.from_dict(own.http.get("/openapi.json").json()).exclude(path_regex=LEFT_OUT)


def test_no_request_makes_the_server_fail(own, document):
    operations = [each.ok() for each in document.get_all_operations()]
    assert len(operations) > 50
    modes = list(schemathesis.GenerationMode)
    box, failures = own.create(), {}
    targets = {"sandbox": box.id, "volume": own.http.post("/v1/volumes", json={"name": "target"}).json()["id"]}
    # Those that put the sandbox to sleep or end it come last.
    ending = lambda each: (each.method == "delete", each.path.endswith((":stop", ":suspend", "/deadline")))  # noqa: E731
    for operation in sorted(operations, key=ending):

        @hypothesis.settings(
            max_examples=EXAMPLES, suppress_health_check=list(hypothesis.HealthCheck), phases=["generate"]
        )
        @hypothesis.given(
            hypothesis.strategies.one_of(*(operation.as_strategy(generation_mode=each) for each in modes))
        )
        def check(case):
            # Most of a route is reached only through a sandbox or a volume that exists.
            for name in targets.keys() & (case.path_parameters or {}).keys():
                case.path_parameters[name] = targets[name]
            if isinstance(case.body, dict):  # the server would look for its registry
                case.body.pop("image", None)
            reply = case.call(base_url=own.url, headers={"Authorization": f"Bearer {own.token}"}, timeout=PATIENCE)
            if reply.status_code == 500:
                failures[case.operation.label] = (case.query, case.body, reply.text)

        check()
    assert failures == {}
