"""The API's token, and those that open less: one command's session, or one sandbox's ports."""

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

    def is_api(self, token: str) -> bool:
        return any(hmac.compare_digest(token.encode(), each) for each in self._tokens)

    def require_api(self, token: str) -> None:
        if not self.is_api(token):
            raise Unauthorized("send the server's token as `Authorization: Bearer`; `podbay env` prints it")

    def derive(self, purpose: str, sandbox_id: str) -> str:
        """A token that opens one thing of one sandbox, for as long as that and the server's token last."""
        return hmac.digest(self._tokens[0], f"{purpose}:{sandbox_id}".encode(), "sha256").hex()[:48]

    def opens(self, purpose: str, sandbox_id: str, token: bytes) -> bool:
        return hmac.compare_digest(token, self.derive(purpose, sandbox_id).encode())

    def for_session(self, sandbox_id: str, process_id: str) -> tuple[str, int]:
        """A token, and the time at which it expires."""
        expiry = int(time.time()) + _LIFETIME
        return self._sign(f"att_{expiry}.{sandbox_id}", process_id), expiry

    def require_session(self, process_id: str, token: str) -> str:
        """Returns the sandbox's id: a fork has the same commands as its parent, but not the same tokens."""
        claim = token.rpartition(".")[0]
        if not (token.isascii() and hmac.compare_digest(token, self._sign(claim, process_id))):
            raise Unauthorized("send this session's attach token")
        expiry, _, sandbox_id = claim.removeprefix("att_").partition(".")
        if int(expiry) < time.time():
            raise Unauthorized("the attach token has expired; get the process again for a new one")
        return sandbox_id

    def _sign(self, claim: str, process_id: str) -> str:
        return f"{claim}.{hmac.digest(self._tokens[0], f'{claim} {process_id}'.encode(), 'sha256').hex()}"
