import os

from tests.kvm_host.host import INSIDE

# The tests in this folder start an emulated host. Those in `inside` need one around them, for its KVM and its cgroups.
collect_ignore_glob = ["test_*.py"] if os.environ.get(INSIDE) else ["inside"]
