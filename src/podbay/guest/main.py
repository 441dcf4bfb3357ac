"""The agent's entry point and its table of operations.

As process 1 the agent cannot be killed, by `kill -9 -1` or by the out-of-memory killer. Its interpreter lives in the
initramfs, which is out of sight once the template's files are the root, so every import happens here, at the start.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
from contextlib import suppress

from podbay.guest import archives, boot, commands, connections, files, hold, identity, inventory, usage, volumes, watch
from podbay.guest.link import Link, Operation
from podbay.guest.ports import open_port

OPERATIONS: dict[str, Operation] = {
    "identify": identity.identify,
    "hold": hold.hold,
    "activity": hold.activity,
    "inventory": inventory.inventory,
    "grow": boot.grow_disk,
    "configure": commands.configure,
    "run": commands.run,
    "signal": commands.send_signal,
    "resize": commands.resize,
    "read": files.read,
    "write": files.write,
    "stat": files.describe,
    "list": files.list_folder,
    "mkdir": files.make_folder,
    "move": files.move,
    "remove": files.remove,
    "watch": watch.watch,
    "pack": archives.pack,
    "unpack": archives.unpack,
    "connect": connections.connect,
    "measure": usage.measure,
    "volume": volumes.serve,
}

_WNOTHREAD = 0x20000000


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
    threading.stack_size(1024 * 1024)
    threading.excepthook = _crash
    boot.boot()
    sys.path.clear()
    # A collection writes to every object it visits, and each written page is one that clones no longer share.
    gc.freeze()
    threading.Thread(target=Link(open_port(), OPERATIONS).serve).start()
    while True:
        signal.sigwait({signal.SIGCHLD})
        # Orphans go to the main thread, while commands stay the children of the threads that wait for them.
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG | _WNOTHREAD)[0]:
                pass


def _crash(failure: threading.ExceptHookArgs) -> None:
    """A broken agent would leave calls hanging. Ending the VM fails them, with this line as the reason."""
    print(f"the agent failed: {failure.exc_value!r}", flush=True)
    os._exit(1)
