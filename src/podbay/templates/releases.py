"""Each tenant's built templates. A release never changes, and a tag is a name that moves from one to another."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import replace

from podbay.errors import InvalidRequest, NotFound
from podbay.store.templates import BuildRecord, ReleaseRecord, TagRecord, TemplateLedger
from podbay.templates import names
from podbay.templates.names import LATEST, Reference

_MOST_TAGS = 1000


class Releases:
    def __init__(self, ledger: TemplateLedger) -> None:
        self.ledger = ledger
        # Every create asks several times.
        self._found: dict[tuple[str, Reference], ReleaseRecord] = {}

    def find(self, tenant: str, wanted: Reference) -> ReleaseRecord | None:
        if (tenant, wanted) not in self._found:
            own = {"tenant": tenant, "name": wanted.name}
            digests = [wanted.digest] if wanted.digest else []
            digests = digests or [each.digest for each in self.ledger.tags(**own, tag=wanted.tag or LATEST)]
            for release in self.ledger.releases(**own, listed=True) if digests else ():
                if release.digest.startswith(digests[0]):
                    self._found[tenant, wanted] = release
        return self._found.get((tenant, wanted))

    def names(self, tenant: str) -> list[str]:
        return sorted({release.name for release in self.ledger.releases(tenant=tenant, listed=True)})

    def of(self, tenant: str, name: str) -> list[ReleaseRecord]:
        """Newest first."""
        return self.ledger.releases(tenant=tenant, name=name, listed=True)

    def announce(self, release: ReleaseRecord) -> None:
        """Before its image exists, so that the image is collected whatever becomes of its build."""
        if not self.ledger.releases(tenant=release.tenant, name=release.name, digest=release.digest):
            self.ledger.write([release])

    def publish(self, release: ReleaseRecord, build: BuildRecord) -> None:
        """The release, its tags and the end of its build, in one step."""
        self._found.clear()
        self.ledger.write([replace(release, listed=True), build, *self._tags(release, build.id, build.tags)])

    def tag(self, release: ReleaseRecord, tags: Collection[str], build_id: str | None = None) -> None:
        self._found.clear()
        self.ledger.write(self._tags(release, build_id or release.build_id, tags))

    def _tags(self, release: ReleaseRecord, build_id: str, tags: Collection[str]) -> list[TagRecord]:
        tenant, name, now = release.tenant, release.name, time.time()
        if len({*tags, *(each.tag for each in self.ledger.tags(tenant=tenant, name=name))}) > _MOST_TAGS:
            raise InvalidRequest(f"a template has at most {_MOST_TAGS} tags", field="tags")
        return [TagRecord(tenant, name, names.check_tag(tag), release.digest, build_id, now) for tag in set(tags)]

    def untag(self, tenant: str, name: str, tags: Collection[str]) -> None:
        present = {each.tag: each for each in self.ledger.tags(tenant=tenant, name=name)}
        if missing := set(tags) - present.keys():
            raise NotFound(f"there is no template '{name}:{min(missing)}'", field="template")
        self._found.clear()
        self.ledger.write(remove=[present[tag] for tag in set(tags)])

    def withdraw(self, releases: Collection[ReleaseRecord]) -> None:
        """They lose their names and tags. Their sandboxes and snapshots carry on."""
        tags = [
            tag for each in releases for tag in self.ledger.tags(tenant=each.tenant, name=each.name, digest=each.digest)
        ]
        self._found.clear()
        self.ledger.write([replace(each, listed=False) for each in releases], tags)

    def forget(self, releases: Collection[ReleaseRecord]) -> None:
        self._found.clear()
        self.ledger.write(remove=releases)
