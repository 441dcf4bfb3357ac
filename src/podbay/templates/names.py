"""How templates are named."""

from __future__ import annotations

import re
from typing import NamedTuple

from podbay.errors import InvalidRequest

LATEST = "latest"
_TAG = r"\w[\w.-]{0,127}"
_REFERENCE = re.compile(rf"(\w[\w./-]{{0,127}})(?::({_TAG})|@(sha256:[0-9a-f]{{12,64}}))?", re.ASCII)
_ALIASES = {"seed": "base"}


class Reference(NamedTuple):
    name: str
    tag: str | None
    digest: str | None
    """It may be only the start of one."""


def parse(reference: str) -> Reference:
    if not (found := _REFERENCE.fullmatch(reference)):
        raise InvalidRequest("a template is named NAME, NAME:TAG or NAME@sha256:HEX", field="template")
    return Reference(_ALIASES.get(found[1], found[1]), found[2], found[3])


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def check_tag(tag: str) -> str:
    if not re.fullmatch(_TAG, tag, re.ASCII):
        raise InvalidRequest(f"the tag {tag[:200]!r} is not 1 to 128 letters, digits, '_', '.' or '-'", field="tags")
    return tag
