"""Pictures for a model. One that is too large, or is not what it claims, can make its provider refuse the chat."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from contextlib import suppress

from mcp.types import ImageContent

MAX_BYTES = 2 * 1024 * 1024
_SIGNATURES = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff"}


def of(data: bytes) -> ImageContent | None:
    kind = next((kind for kind, signature in _SIGNATURES.items() if data.startswith(signature)), None)
    if kind is None or len(data) > MAX_BYTES:
        return None
    return ImageContent(type="image", mime_type=kind, data=base64.b64encode(data).decode())


def among(forms: Mapping[str, object]) -> ImageContent | None:
    """From the forms of an interpreter's result."""
    for kind in _SIGNATURES:
        with suppress(ValueError):
            if isinstance(form := forms.get(kind), str) and (image := of(base64.b64decode(form))):
                return image
    return None
