"""A process whose state is only in memory, to tell which moment a sandbox is at."""

from tests.rig import PATIENCE

_SERVE = "mkfifo /run/in /run/out; exec 3<>/run/in; n=0; while read -u3 add; do echo $((n += add)) > /run/out; done"


def start_counter(box):
    box.run(f"({_SERVE}) >/dev/null 2>&1 & until test -p /run/out; do sleep 0.01; done; echo 0 > /count", check=True)


def count(box, add=0):
    """Add to the number in memory and to the one on disk. Returns the two."""
    script = f"echo {add} > /run/in; read memory < /run/out; read disk < /count; echo $memory $((disk += {add}))"
    return tuple(
        map(int, box.run(script + "; echo $disk > /count" * bool(add), timeout=PATIENCE, check=True).stdout.split())
    )
