"""What the code interpreter's template adds to `base`."""

from __future__ import annotations

import shlex
from importlib.resources import files

# Without munkres, fonttools would bring in SciPy and a C++ compiler.
PACKAGES = "python3-ipykernel python3-numpy python3-pandas python3-matplotlib python3-pil python3-munkres node-acorn"
START = "cd /opt/podbay && exec /usr/bin/python3 -m interpreter"


def warm_up() -> tuple[str, ...]:
    """The service is put in here and not in the image, so that a new release of it needs only a new saved machine."""
    sources = sorted((each for each in (files("podbay") / "interpreter").iterdir() if each.is_file()), key=str)
    return (
        "mkdir -p /opt/podbay/interpreter $(python3 -c 'import site; print(site.getsitepackages()[0])')",
        *(f"printf %s {shlex.quote(each.read_text())} > /opt/podbay/interpreter/{each.name}" for each in sources),
        f"{START} --warm-up",
    )
