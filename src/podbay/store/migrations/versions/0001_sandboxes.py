"""Sandboxes, their commands, operations and idempotent replies."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, ForeignKey, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "sandboxes",
        Column("id", Text, primary_key=True),
        *(Column(name, Text) for name in ("name", "failure")),
        *(
            Column(name, Text, nullable=False)
            for name in ("tenant", "node", "state", "template", "template_digest", "runtime", "base")
        ),
        *(Column(name, Integer, nullable=False) for name in ("vcpu", "memory_mib", "disk_mib")),
        *(Column(name, JSON, nullable=False) for name in ("env", "metadata")),
        Column("ephemeral", Boolean, nullable=False),
        *(Column(name, Double, nullable=False) for name in ("created_at", "updated_at")),
    )
    op.create_index("sandboxes_by_name", "sandboxes", ["tenant", "name"], unique=True)
    op.create_index("sandboxes_by_age", "sandboxes", ["tenant", "created_at", "id"])
    op.create_table(
        "labels",
        Column("sandbox_id", Text, ForeignKey("sandboxes.id", ondelete="CASCADE"), primary_key=True),
        Column("key", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_index("labels_by_value", "labels", ["key", "value"])
    op.create_table(
        "processes",
        Column("id", Text, primary_key=True),
        Column("sandbox_id", Text, ForeignKey("sandboxes.id", ondelete="CASCADE"), nullable=False),
        Column("stream", BigInteger, nullable=False),
        Column("command", JSON, nullable=False),
        Column("user", Text, nullable=False),
        *(Column(name, Text) for name in ("cwd", "tag")),
        *(Column(name, Boolean, nullable=False) for name in ("stdin", "pty")),
        Column("pid", Integer),
        Column("ending", JSON),
        Column("created_at", Double, nullable=False),
    )
    op.create_index("processes_by_sandbox", "processes", ["sandbox_id", "id"])
    op.create_table(
        "operations",
        Column("id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("tenant", "kind", "sandbox_id", "sandbox_state")),
        Column("created_at", Double, nullable=False, index=True),
        Column("completed_at", Double, nullable=False),
    )
    op.create_table(
        "replies",
        *(Column(name, Text, primary_key=True) for name in ("tenant", "key")),
        Column("fingerprint", Text, nullable=False),
        Column("reply", JSON, nullable=False),
        Column("created_at", Double, nullable=False, index=True),
    )
