"""Pages of a listing. A cursor is the sort key of the last item, so items that come or go shift nothing."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Generic, TypeVar

from fastapi import Query
from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from podbay.errors import InvalidRequest

T = TypeVar("T")
R = TypeVar("R")

Limit = Annotated[int, Query(ge=0, description="0 means 100, and more than 1000 means 1000")]
Cursor = Annotated[str | None, Query(max_length=4096)]

_KEY = TypeAdapter(tuple[Annotated[float, Field(ge=0, le=2**53)], str])
_PREFIX = "pc1_"


class Page(TypedDict, Generic[T]):
    data: list[T]
    next_cursor: str | None


def page(
    limit: int,
    cursor: str | None,
    fetch: Callable[[tuple[float, str] | None, int], Sequence[R]],
    key: Callable[[R], tuple[float, str]],
    view: Callable[[R], T],
) -> Page[T]:
    limit = min(limit or 100, 1000)
    rows = fetch(_decode(cursor) if cursor else None, limit + 1)
    following = None
    if len(rows) > limit:
        following = _PREFIX + base64.urlsafe_b64encode(_KEY.dump_json(key(rows[limit - 1]))).decode().rstrip("=")
    return {"data": [view(row) for row in rows[:limit]], "next_cursor": following}


def by_name(limit: int, cursor: str | None, items: Mapping[str, R], view: Callable[[R], T]) -> Page[T]:
    """For a collection that is small enough to be held in memory."""
    return page(
        limit,
        cursor,
        lambda key, count: sorted(name for name in items if not key or name > key[1])[:count],
        lambda name: (0, name),
        lambda name: view(items[name]),
    )


def _decode(cursor: str) -> tuple[float, str]:
    try:
        return _KEY.validate_json(base64.urlsafe_b64decode(cursor.removeprefix(_PREFIX) + "=="))
    except ValueError:
        raise InvalidRequest("the cursor is not one that this server gave", field="cursor") from None
