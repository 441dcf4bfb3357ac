import pytest

from podbay import FailedPrecondition
from podbay.machine.runtimes import require_consent


@pytest.mark.parametrize(("wanted", "exposed"), [("auto", False), ("qemu-emulated", False), ("qemu-emulated", True)])
def test_emulation_is_allowed_on_loopback_or_when_asked_for(wanted, exposed):
    assert require_consent(wanted, exposed, "no KVM") is None


@pytest.mark.parametrize(("wanted", "exposed"), [("auto", True), ("qemu", False), ("firecracker", False)])
def test_otherwise_a_host_without_kvm_refuses(wanted, exposed):
    with pytest.raises(FailedPrecondition, match="no KVM"):
        require_consent(wanted, exposed, "no KVM")
