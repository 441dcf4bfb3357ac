from tests.machine.conftest import origin, vm  # noqa: F401
from tests.rig import RUNTIME

# `make test-firecracker` runs these.
collect_ignore_glob = [] if RUNTIME == "firecracker" else ["test_*.py"]
