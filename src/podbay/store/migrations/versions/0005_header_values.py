"""Sealed values for header transforms."""

from alembic import op
from sqlalchemy import Column, LargeBinary, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "header_values",
        *(Column(name, Text, primary_key=True) for name in ("tenant", "id")),
        Column("sealed", LargeBinary, nullable=False),
    )
