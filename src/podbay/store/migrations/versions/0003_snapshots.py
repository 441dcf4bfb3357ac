"""Snapshots and their chunks. A process is now known by its sandbox too, since a fork has the same ones."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, Integer, LargeBinary, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for name in ("resume_from", "notice", "parent"):
        op.add_column("sandboxes", Column(name, Text))
    op.add_column("sandboxes", Column("habits", JSON, nullable=False, server_default="{}"))
    op.add_column("sandboxes", Column("kit", Text, nullable=False, server_default=""))
    op.drop_index("processes_by_sandbox")
    with op.batch_alter_table("processes", naming_convention={"pk": "processes_pkey"}) as table:
        table.add_column(Column("shift", BigInteger, nullable=False, server_default="0"))
        table.drop_constraint("processes_pkey")
        table.create_primary_key("processes_pkey", ["sandbox_id", "id"])
    op.create_table(
        "snapshots",
        Column("id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("tenant", "sandbox_id", "kind")),
        Column("name", Text),
        *(Column(name, JSON, nullable=False) for name in ("about", "manifest")),
        Column("size_bytes", BigInteger, nullable=False),
        *(Column(name, Double, nullable=False) for name in ("pause", "created_at")),
    )
    op.create_index("snapshots_by_name", "snapshots", ["tenant", "name"], unique=True)
    op.create_index("snapshots_by_sandbox", "snapshots", ["sandbox_id", "created_at"])
    op.create_table(
        "chunks",
        Column("id", LargeBinary, primary_key=True),
        Column("pack", Text, nullable=False, index=True),
        *(Column(name, Integer, nullable=False) for name in ("start", "length")),
        sqlite_with_rowid=False,
    )
