"""Checks the shape of what an agent says before anything else sees it."""

from __future__ import annotations

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from podbay.wire import Json, Violation

M = TypeVar("M", bound=BaseModel)


def parse(model: type[M], value: Json) -> M:
    # A file name need not be UTF-8, but JSON and SQL must be.
    clean = {
        key: each.encode(errors="replace").decode() if isinstance(each, str) else each for key, each in value.items()
    }
    try:
        return model.model_validate(clean)
    except ValidationError:
        raise Violation("a reply has the wrong shape") from None
