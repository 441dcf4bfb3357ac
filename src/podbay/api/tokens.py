"""The API's token, and the short-lived ones that open a single command's session."""

from __future__ import annotations

import hmac
import time
from collections.abc import Sequence

from podbay.errors import Unauthorized

_LIFETIME = 300


def bearer(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class Tokens:
    def __init__(self, tokens: Sequence[str]) -> None:
        self._tokens = [token.encode() for token in tokens]

    def require_api(self, token: str) -> None:
        if not any(hmac.compare_digest(token.encode(), each) for each in self._tokens):
            raise Unauthorized("send the server's token as `Authorization: Bearer`; `podbay env` prints it")

    def for_session(self, process_id: str) -> tuple[str, int]:
        """A token, and the time at which it expires."""
        expiry = int(time.time()) + _LIFETIME
        return self._sign(process_id, str(expiry)), expiry

    def require_session(self, process_id: str, token: str) -> None:
        expiry = token.partition(".")[0].removeprefix("att_")
        if not hmac.compare_digest(token.encode(errors="replace"), self._sign(process_id, expiry).encode()):
            raise Unauthorized("send this session's attach token")
        if int(expiry) < time.time():
            raise Unauthorized("the attach token has expired; get the process again for a new one")

    def _sign(self, process_id: str, expiry: str) -> str:
        expiry = expiry if expiry.isascii() else ""
        return f"att_{expiry}.{hmac.digest(self._tokens[0], f'{process_id} {expiry}'.encode(), 'sha256').hex()}"
