"""Network policies, secrets, saved rule sets and the gateway's decisions."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, ForeignKey, LargeBinary, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("sandboxes", Column("network", JSON, nullable=False, server_default="{}"))
    op.add_column("sandboxes", Column("secrets", JSON, nullable=False, server_default="[]"))
    op.create_table(
        "secrets",
        *(Column(name, Text, primary_key=True) for name in ("tenant", "name")),
        Column("sealed", LargeBinary, nullable=False),
        *(Column(name, Double, nullable=False) for name in ("created_at", "updated_at")),
    )
    op.create_table(
        "rule_sets",
        *(Column(name, Text, primary_key=True) for name in ("tenant", "name")),
        Column("rules", JSON, nullable=False),
    )
    op.create_table(
        "decisions",
        Column("sandbox_id", Text, ForeignKey("sandboxes.id", ondelete="CASCADE"), primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("allowed", Boolean, nullable=False),
        Column("decision", JSON, nullable=False),
    )
