"""Copies a small project into a microVM and runs its tests there, as root."""

import os
import sys
import time
from pathlib import Path

from podbay import PodbayError, Sandbox


def main() -> int:
    # The first create sets Podbay up, if that has not been done, and starts the pool filling.
    with Sandbox.create(ephemeral=True) as first:
        first.run("sleep 1")

    started = time.perf_counter()
    with Sandbox.create(ephemeral=True) as box:
        milliseconds = (time.perf_counter() - started) * 1000
        source = "from the pool" if box.from_pool else "not from the pool"
        print(f"Started {box.id} in {milliseconds:.1f} ms ({box.runtime}, {source})")
        print(f"The host's kernel:  {os.uname().release}")
        print(f"The guest's kernel: {box.run(['uname', '-r']).stdout}", end="")
        box.files.upload(Path(__file__).parent / "project", "/project")
        command = "whoami && python -m unittest discover -v -s tests"
        print(f"\n/project# {command}", flush=True)
        return box.run(command, cwd="/project", on_output=lambda text: print(text, end="", flush=True)).exit_code


if __name__ == "__main__":
    try:
        sys.exit(main())
    except PodbayError as error:
        sys.exit(f"podbay: {error}")
