"""No registry is in reach, so the tests make their image from the sandbox's own programs."""

from tests.rig import PATIENCE

IMPORT = """
mkdir -p /image/bin; cp /run/podbay/bin/busybox /usr/bin/curl /image/bin
for name in sh cat sleep httpd; do ln -s busybox /image/bin/$name; done
cp --parents $(ldd /usr/bin/curl | grep -o '/[^ ]*') /image
tar -C /image -c . | docker import - tools
"""


def said(box, script, **options):
    return box.run(["bash", "-ec", script], check=True, timeout=20 * PATIENCE, **options).stdout
