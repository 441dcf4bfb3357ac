"""A Jupyter kernel for Python, with each cell's variables and with Podbay's own forms of results."""

from __future__ import annotations

import json
import os
import random
import sys
from contextlib import suppress
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from IPython.display import display
from PIL import Image
from traitlets.config import Config

_MOST_CELLS = 1_000_000


def run(connection_file: str, cwd: str) -> None:
    os.chdir(cwd)
    settings = {
        "HistoryManager": {"enabled": False},
        "InteractiveShell": {"colors": "NoColor"},
        "IPKernelApp": {"connection_file": connection_file, "parent_handle": os.getppid()},
    }
    app = IPKernelApp.instance(config=Config(settings))
    app.initialize([])
    cells = _Cells(app.kernel)
    app.shell.events.register("pre_execute", cells.before)
    app.shell.events.register("post_execute", cells.after)
    forms = app.shell.display_formatter.mimebundle_formatter
    forms.for_type_by_name("matplotlib.figure", "Figure", _chart)
    for module in ("pandas.core.frame", "pandas"):
        forms.for_type_by_name(module, "DataFrame", _table)
    for kind in (dict, list):
        forms.for_type(kind, _json)
    _show_saved_images()
    app.start()


class _Cells:
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._hidden: dict[str, str | None] = {}

    def before(self) -> None:
        cell = self._kernel.get_parent()["metadata"]
        if cell.get("first"):
            _reseed()
        os.environ.update(cell.get("lasting", {}))
        self._hidden = {name: os.environ.get(name) for name in cell.get("passing", {})}
        os.environ.update(cell.get("passing", {}))

    def after(self) -> None:
        for name, value in self._hidden.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _reseed() -> None:
    """Every sandbox starts as a copy of one memory, with these generators in it."""
    random.seed()
    if generator := sys.modules.get("numpy.random"):
        generator.seed()
    if ssl := sys.modules.get("ssl"):
        ssl.RAND_add(os.urandom(48), 48)


def _chart(figure: Any) -> dict[str, object]:
    from .charts import describe

    # A figure that cannot be described is still shown.
    with suppress(Exception):
        return {"application/vnd.podbay.chart+json": describe(figure)}
    return {}


def _table(frame: Any) -> dict[str, object]:
    with suppress(ValueError, TypeError, OverflowError):
        if frame.size <= _MOST_CELLS:
            columns = {
                str(name): json.loads(column.to_json(orient="values", date_format="iso", double_precision=15))
                for name, column in frame.items()
            }
            return {"application/vnd.podbay.table+json": columns}
    return {}


def _json(value: object) -> dict[str, object]:
    with suppress(ValueError, TypeError, RecursionError):
        if len(text := json.dumps(value, allow_nan=False)) <= 8 * _MOST_CELLS:
            return {"application/json": json.loads(text)}
    return {}


def _show_saved_images() -> None:
    save = Image.Image.save

    def save_and_show(image: Any, fp: Any, *arguments: Any, **options: Any) -> None:
        save(image, fp, *arguments, **options)
        if isinstance(fp, str | os.PathLike):
            display(image)

    Image.Image.save = save_and_show


if __name__ == "__main__":
    run(*sys.argv[1:])
