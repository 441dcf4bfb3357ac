"""Built templates, their tags and their builds."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "releases",
        *(Column(name, Text, primary_key=True) for name in ("tenant", "name", "digest")),
        *(Column(name, Text, nullable=False) for name in ("build_id", "machine")),
        *(Column(name, JSON, nullable=False) for name in ("access", "cached")),
        Column("size_bytes", BigInteger, nullable=False),
        Column("listed", Boolean, nullable=False),
        Column("created_at", Double, nullable=False),
    )
    op.create_table(
        "tags",
        *(Column(name, Text, primary_key=True) for name in ("tenant", "name", "tag")),
        *(Column(name, Text, nullable=False) for name in ("digest", "build_id")),
        Column("created_at", Double, nullable=False),
    )
    op.create_table(
        "builds",
        Column("id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("tenant", "name", "state")),
        *(Column(name, JSON, nullable=False) for name in ("tags", "size")),
        Column("digest", Text),
        Column("failure", JSON),
        Column("created_at", Double, nullable=False),
        Column("finished_at", Double),
    )
    op.create_index("builds_by_age", "builds", ["tenant", "created_at", "id"])
    op.create_table(
        "build_cache",
        *(Column(name, Text, primary_key=True) for name in ("tenant", "key")),
        *(Column(name, JSON, nullable=False) for name in ("value", "files")),
        Column("used_at", Double, nullable=False),
    )
