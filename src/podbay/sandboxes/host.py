"""What all of a server's sandboxes share."""

from __future__ import annotations

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from podbay.ids import random_id
from podbay.machine.threads import in_thread
from podbay.sandboxes.capacity import Capacity
from podbay.sandboxes.network import Network
from podbay.sandboxes.quotas import Quotas
from podbay.settings import Settings
from podbay.snapshots.library import Library
from podbay.store.ledger import Ledger
from podbay.templates.catalog import Catalog
from podbay.volumes.registry import Volumes


@dataclass(frozen=True)
class Host:
    folder: Path
    settings: Settings
    ledger: Ledger
    catalog: Catalog
    network: Network
    snapshots: Library
    capacity: Capacity
    quotas: Quotas
    volumes: Volumes

    def in_scratch(self) -> bool:
        return any(self.folder.glob("tmp_*"))

    @asynccontextmanager
    async def scratch(self) -> AsyncIterator[Path]:
        """A folder beside the sandboxes'. If the server dies, the next clears it as it does any with no owner."""
        (folder := self.folder / random_id("tmp")).mkdir()
        try:
            yield folder
        finally:
            await in_thread(shutil.rmtree, folder, ignore_errors=True)
