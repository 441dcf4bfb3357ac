"""Facets of sandboxes, such as deadlines and published ports."""

from alembic import op
from sqlalchemy import JSON, Column, ForeignKey, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "facets",
        Column("sandbox_id", Text, ForeignKey("sandboxes.id", ondelete="CASCADE"), primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("value", JSON, nullable=False),
    )
