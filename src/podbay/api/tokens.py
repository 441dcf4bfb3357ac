"""Tokens that open less than a key: one command's session, or one sandbox's ports."""

from __future__ import annotations

import hmac
import time

from podbay.errors import Unauthorized

_LIFETIME = 300


def bearer(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class Tokens:
    def __init__(self, server_token: str) -> None:
        self._secret = server_token.encode()

    def derive(self, purpose: str, sandbox_id: str) -> str:
        """A token that opens one thing of one sandbox, for as long as that and the server's token last."""
        return hmac.digest(self._secret, f"{purpose}:{sandbox_id}".encode(), "sha256").hex()[:48]

    def opens(self, purpose: str, sandbox_id: str, token: bytes) -> bool:
        return hmac.compare_digest(token, self.derive(purpose, sandbox_id).encode())

    def for_session(self, key_id: str, sandbox_id: str, process_id: str) -> tuple[str, int]:
        """A token, and the time at which it expires."""
        expiry = int(time.time()) + _LIFETIME
        return self._sign(f"att_{expiry}.{key_id}.{sandbox_id}", process_id), expiry

    def require_session(self, process_id: str, token: str) -> tuple[str, str]:
        """Returns the ids of the key that asked for it and of the sandbox. A fork has its parent's commands."""
        claim = token.rpartition(".")[0]
        if not (token.isascii() and hmac.compare_digest(token, self._sign(claim, process_id))):
            raise Unauthorized("send this session's attach token")
        expiry, key_id, sandbox_id = claim.removeprefix("att_").split(".")
        if int(expiry) < time.time():
            raise Unauthorized("the attach token has expired; get the process again for a new one")
        return key_id, sandbox_id

    def _sign(self, claim: str, process_id: str) -> str:
        return f"{claim}.{hmac.digest(self._secret, f'{claim} {process_id}'.encode(), 'sha256').hex()}"
