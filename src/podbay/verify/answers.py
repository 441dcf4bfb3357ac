"""An HTTP response, from the API or through the gateway."""

from __future__ import annotations

from http.client import HTTPResponse
from typing import NamedTuple


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: str

    @classmethod
    def read(cls, response: HTTPResponse) -> Answer:
        headers = {name.lower(): value for name, value in response.getheaders()}
        endless = headers.get("content-type", "").startswith("text/event-stream")
        return cls(response.status, headers, "" if endless else response.read().decode("latin-1"))

    @property
    def verdict(self) -> str:
        """The gateway's reason for a refusal, or else the status."""
        return self.headers.get("x-podbay-reason", str(self.status))
