"""Secrets at rest. Each is sealed together with its tenant and hosts, so editing the database cannot redirect one."""

from __future__ import annotations

import json
import os
import time
from collections import defaultdict
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from podbay.errors import FailedPrecondition, NotFound
from podbay.gateway import Secret
from podbay.store.database import Database
from podbay.store.network import NetworkLedger, SealedSecret

_FORMAT = b"\x01"
_NONCE = 12


class Kept(NamedTuple):
    secret: Secret
    created_at: float
    updated_at: float


class Vault:
    def __init__(self, database: Database, key: bytes) -> None:
        self._ledger, self._cipher = NetworkLedger(database), AESGCM(key)
        self.kept = defaultdict[str, dict[str, Kept]](dict)
        """For each tenant, by name."""
        for row in self._ledger.secrets():
            self.kept[row.tenant][row.name] = Kept(self._open(row), row.created_at, row.updated_at)

    def get(self, tenant: str, name: str) -> Kept:
        if name not in self.kept[tenant]:
            raise NotFound(f"there is no secret {name!r}; `podbay secret set` stores one", field="secrets")
        return self.kept[tenant][name]

    def put(self, tenant: str, secret: Secret) -> None:
        now, earlier = time.time(), self.kept[tenant].get(secret.name)
        kept = Kept(secret, earlier.created_at if earlier else now, now)
        sealed = self.seal(f"{tenant}/{secret.name}", json.dumps(secret.reveal()).encode())
        self._ledger.put_secret(tenant, secret.name, SealedSecret(tenant, secret.name, sealed, kept.created_at, now))
        self.kept[tenant][secret.name] = kept

    def remove(self, tenant: str, name: str) -> None:
        self._ledger.put_secret(tenant, name, None)
        del self.kept[tenant][name]

    def seal(self, name: str, data: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return _FORMAT + nonce + self._cipher.encrypt(nonce, data, name.encode())

    def unseal(self, name: str, sealed: bytes) -> bytes:
        body = sealed.removeprefix(_FORMAT)
        try:
            return self._cipher.decrypt(body[:_NONCE], body[_NONCE:], name.encode())
        except InvalidTag:
            raise FailedPrecondition(
                f"the secret {name!r} cannot be read with the state folder's secrets.key; restore that file"
            ) from None

    def _open(self, row: SealedSecret) -> Secret:
        return Secret.parse(**json.loads(self.unseal(f"{row.tenant}/{row.name}", row.sealed)))
