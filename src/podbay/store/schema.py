"""The tables as they are today. A change here needs a migration, and a test holds the two together."""

from __future__ import annotations

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()

sandboxes = Table(
    "sandboxes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("node", Text, nullable=False),
    Column("name", Text),
    Column("state", Text, nullable=False),
    Column("failure", Text),
    Column("template", Text, nullable=False),
    Column("template_digest", Text, nullable=False),
    Column("runtime", Text, nullable=False),
    Column("base", Text, nullable=False),
    Column("vcpu", Integer, nullable=False),
    Column("memory_mib", Integer, nullable=False),
    Column("disk_mib", Integer, nullable=False),
    Column("env", JSON, nullable=False),
    Column("metadata", JSON, nullable=False),
    Column("ephemeral", Boolean, nullable=False),
    Column("network", JSON, nullable=False, server_default="{}"),
    Column("secrets", JSON, nullable=False, server_default="[]"),
    *(Column(name, Text) for name in ("resume_from", "notice", "parent", "forked_from")),
    Column("habits", JSON, nullable=False, server_default="{}"),
    Column("mounts", JSON, nullable=False, server_default="[]"),
    Column("kit", Text, nullable=False, server_default=""),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Index("sandboxes_by_name", "tenant", "name", unique=True),
    Index("sandboxes_by_age", "tenant", "created_at", "id"),
)

# A sandbox's metadata again, as rows that can be searched.
labels = Table(
    "labels",
    metadata,
    Column("sandbox_id", Text, ForeignKey("sandboxes.id", ondelete="CASCADE"), primary_key=True),
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Index("labels_by_value", "key", "value"),
)

processes = Table(
    "processes",
    metadata,
    Column("sandbox_id", Text, ForeignKey("sandboxes.id", ondelete="CASCADE"), primary_key=True),
    Column("id", Text, primary_key=True),
    Column("stream", BigInteger, nullable=False),
    Column("shift", BigInteger, nullable=False, server_default="0"),
    Column("command", JSON, nullable=False),
    Column("user", Text, nullable=False),
    Column("cwd", Text),
    Column("tag", Text),
    Column("stdin", Boolean, nullable=False),
    Column("pty", Boolean, nullable=False),
    Column("pid", Integer),
    Column("ending", JSON(none_as_null=True)),
    Column("created_at", Double, nullable=False),
)

operations = Table(
    "operations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("sandbox_id", Text, nullable=False),
    Column("sandbox_state", Text, nullable=False),
    Column("created_at", Double, nullable=False, index=True),
    Column("completed_at", Double, nullable=False),
)

replies = Table(
    "replies",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("reply", JSON, nullable=False),
    Column("created_at", Double, nullable=False, index=True),
)

secrets = Table(
    "secrets",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
)

rule_sets = Table(
    "rule_sets",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("rules", JSON, nullable=False),
)

decisions = Table(
    "decisions",
    metadata,
    Column("sandbox_id", Text, ForeignKey("sandboxes.id", ondelete="CASCADE"), primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("allowed", Boolean, nullable=False),
    Column("decision", JSON, nullable=False),
)

# A named snapshot outlives its sandbox, so there is no foreign key.
snapshots = Table(
    "snapshots",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("sandbox_id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text),
    Column("about", JSON, nullable=False),
    Column("manifest", JSON, nullable=False),
    Column("size_bytes", BigInteger, nullable=False),
    Column("pause", Double, nullable=False),
    Column("created_at", Double, nullable=False),
    Index("snapshots_by_name", "tenant", "name", unique=True),
    Index("snapshots_by_sandbox", "sandbox_id", "created_at"),
)

chunks = Table(
    "chunks",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    Column("pack", Text, nullable=False, index=True),
    Column("start", Integer, nullable=False),
    Column("length", Integer, nullable=False),
    sqlite_with_rowid=False,
)

facets = Table(
    "facets",
    metadata,
    Column("sandbox_id", Text, ForeignKey("sandboxes.id", ondelete="CASCADE"), primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)

volumes = Table(
    "volumes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("size_mib", Integer, nullable=False),
    Column("used_bytes", BigInteger, nullable=False),
    Column("created_at", Double, nullable=False),
    Index("volumes_by_name", "tenant", "name", unique=True),
)

header_values = Table(
    "header_values",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)

keys = Table(
    "keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("scopes", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
    *(Column(name, Double) for name in ("expires_at", "revoked_at")),
)

quotas = Table("quotas", metadata, Column("tenant", Text, primary_key=True), Column("limits", JSON, nullable=False))
