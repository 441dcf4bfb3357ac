"""Which sandbox each copy came from."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("sandboxes", Column("forked_from", Text))
