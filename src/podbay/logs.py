"""The server's log: one JSON object a line, or text for a person, with the id of the request that caused each."""

from __future__ import annotations

import logging
import sys
from contextvars import ContextVar

from pythonjsonlogger.json import JsonFormatter

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def _annotate(record: logging.LogRecord) -> bool:
    if found := request_id.get():
        record.request_id = found
    # uvicorn calls it an error when a download is cut short on purpose, or its client leaves.
    return not (record.name == "uvicorn.error" and "without completing" in str(record.msg))


def configure(style: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_annotate)
    if style == "text" or (style == "auto" and sys.stderr.isatty()):
        fields = "%(asctime)s %(levelname)s %(request_id)s %(message)s"
        handler.setFormatter(logging.Formatter(fields, defaults={"request_id": "-"}))
    else:
        names = {"levelname": "level", "name": "logger"}
        handler.setFormatter(JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp="time"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("podbay").setLevel(level.upper())
