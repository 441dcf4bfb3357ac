"""The installation's certificate authority, which guests trust and the host does not."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from podbay.errors import FailedPrecondition

_CERTIFICATE = "-----BEGIN CERTIFICATE-----"


@dataclass(frozen=True)
class Authority:
    """Both parts are PEM. Only `certificate` may reach a guest."""

    certificate: str
    key: str = field(repr=False)

    @classmethod
    def create(cls) -> Authority:
        # Needed once in an installation's life, so the server does not pay for the import at each start.
        from podbay.gateway.certificates import create_root

        return cls(*create_root())

    @classmethod
    def load(cls, path: Path) -> Authority:
        key, marker, certificate = path.read_text().partition(_CERTIFICATE)
        if not marker or "PRIVATE KEY" not in key:
            raise FailedPrecondition(f"{path} must hold a private key and then its certificate; restore it")
        return cls(marker + certificate, key)

    @classmethod
    def load_or_create(cls, path: Path) -> Authority:
        """The file has mode 0600 and appears whole. Of two processes that race, both get the winner's."""
        if not path.exists():
            made = cls.create()
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                draft.write(made.key + made.certificate)
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)
        return cls.load(path)
