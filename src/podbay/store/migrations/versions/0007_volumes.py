"""Volumes, and where each sandbox has them mounted."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, Integer, Text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "volumes",
        Column("id", Text, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("size_mib", Integer, nullable=False),
        Column("used_bytes", BigInteger, nullable=False),
        Column("created_at", Double, nullable=False),
    )
    op.create_index("volumes_by_name", "volumes", ["tenant", "name"], unique=True)
    op.add_column("sandboxes", Column("mounts", JSON, nullable=False, server_default="[]"))
