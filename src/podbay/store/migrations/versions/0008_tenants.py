"""Keys and quotas."""

from alembic import op
from sqlalchemy import JSON, Column, Double, LargeBinary, Text

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "keys",
        Column("id", Text, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("digest", LargeBinary, nullable=False, unique=True),
        Column("scopes", JSON, nullable=False),
        Column("created_at", Double, nullable=False),
        *(Column(name, Double) for name in ("expires_at", "revoked_at")),
    )
    op.create_table("quotas", Column("tenant", Text, primary_key=True), Column("limits", JSON, nullable=False))
