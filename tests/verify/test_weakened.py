"""A check that cannot fail is worth nothing. Here a copy of the package has a guard of each category taken out."""

import shutil
import textwrap
from pathlib import Path

import pytest

import podbay
from podbay.verify import checks
from tests.rig import PATIENCE

# For the checks that should notice: the module, and what is added at its end.
WEAKENINGS = {
    ("host.downloaded_links",): (
        "client/archive.py",
        "_link = lambda root, member: _place(root, member.name).symlink_to(member.linkname) or True",
    ),
    ("jail.host_files", "jail.shared_memory"): (
        "machine/jail.py",
        """
        def _command(self, plan, pid, private, sound=Jail._command):
            from dataclasses import replace
            shown = {str(path): path for path in private.parent.parent.glob("token")}
            argv = sound(self, replace(plan, readable=plan.readable | shown), pid, private)
            return [word for word in argv if word != "--unshare-ipc"]
        Jail._command = _command
        """,
    ),
    ("neighbours.lookups",): (
        "gateway/proxy/station.py",
        "Lookups = lambda shared=Lookups(): shared",
    ),
    ("volumes.read_only",): (
        "volumes/fuse.py",
        "Session._read_only = property(lambda self: False, lambda self, value: None)",
    ),
    ("api.e2b_access_token",): (
        "api/tokens.py",
        "Tokens.opens = lambda self, purpose, sandbox_id, token: bool(token)",
    ),
    ("tenants.revoked_key", "tenants.expired_key"): (
        "api/keyring.py",
        "require_current = lambda key: None",
    ),
    ("policy.open_connections",): (
        "gateway/proxy/station.py",
        "Grant.review = lambda self: None",
    ),
    ("dns.forbidden_names",): (
        "gateway/judge.py",
        "Judge.name = lambda self, host: Verdict(Reason.PUBLIC)",
    ),
    ("addresses.own_address",): (
        "gateway/proxy/routes.py",
        "is_own = lambda address: False",
    ),
    ("link.side_doors", "link.neighbour_table"): (
        "machine/launcher.py",
        """
        _RULES = _RULES.replace("policy drop", "policy accept")
        _ignore_made_up_senders = lambda: None
        """,
    ),
    ("http.fronting",): (
        "gateway/proxy/screening.py",
        "Site.agrees = lambda self, host: True",
    ),
    ("credentials.echo", "secrets.memory", "secrets.disk", "secrets.snapshot"): (
        "gateway/proxy/masking.py",
        "mask_response = lambda response, scrubber, share: None",
    ),
    ("agent.error_text",): (
        "machine/channel.py",
        """
        def outcome(frame, sound=outcome):
            try:
                return sound(frame)
            except PodbayError as error:
                raise type(error)(wire.from_note(frame.payload)["error"], **error.details) from None
        """,
    ),
    ("clones.identity",): (
        "machine/vm.py",
        "identity = lambda *given, sound=identity, **named: sound(*given, **named) | {'machine_id': '1' * 32}",
    ),
    ("limits.connections", "limits.streams"): (
        "gateway/proxy/station.py",
        """
        def _unlimited(self, limits, *others, sound=Station.__init__):
            sound(self, replace(limits, connections=1000, requests=1000), *others)
        Station.__init__ = _unlimited
        """,
    ),
    ("limits.serial_console", "jail.output"): (
        "machine/cell.py",
        """
        def _keep_all(self, folder, on_halt, sound=Console.__init__):
            self._path = folder / "console.log"
            sound(self, folder, on_halt)
        def _read(self):
            self.tail += self._pipe.read(65536) or b""
            if self._path.parent.exists():
                self._path.write_bytes(self.tail)
        Console.__init__, Console._read = _keep_all, _read
        """,
    ),
    ("gateway.seccomp", "gateway.core_dumps"): (
        "gateway/proxy/seccomp.py",
        "confine = lambda: linux.libc.prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE",
    ),
}
NOTICING = [name for names in WEAKENINGS for name in names]
BYSTANDERS = ["host.files", "jail.capabilities", "http.methods", "credentials.other_host", "clones.entropy"]

pytestmark = pytest.mark.timeout(10 * PATIENCE)


@pytest.fixture(scope="module")
def weakened(prepare, tmp_path_factory):
    """The weakenings do not depend on each other, so one run serves for all."""
    copy = tmp_path_factory.mktemp("weakened")
    shutil.copytree(Path(podbay.__file__).parent, copy / "podbay")
    for module, code in WEAKENINGS.values():
        path = copy / "podbay" / module
        path.write_text(f"{path.read_text()}{textwrap.dedent(code)}\n")
    with prepare(PYTHONPATH=str(copy)) as installation:
        return installation.verify(*NOTICING, *BYSTANDERS)


@pytest.mark.parametrize("name", NOTICING)
def test_the_check_of_a_weakened_guard_fails(weakened, name):
    row = weakened[1][name]
    assert not row["passed"]
    assert "could not be made" not in row["detail"]


def test_the_run_fails_and_checks_of_other_guards_pass(weakened):
    status, rows = weakened
    assert (status, {name: rows[name]["detail"] for name in BYSTANDERS if not rows[name]["passed"]}) == (1, {})


def test_every_category_has_a_guard_weakened():
    assert {name.partition(".")[0] for name in NOTICING} == {check.category for check in checks.ALL}
