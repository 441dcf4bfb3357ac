import pytest

from podbay import CommandFailed
from podbay.templates import scripts


def test_a_start_script_starts_its_daemon_once_and_says_why_if_that_dies(server):
    with server.create() as box:
        good = scripts.daemon("sh -c 'echo \"it is $$\" >> /ready; exec sleep 999'", "test -s /ready", "/good.log")
        box.run(f"{scripts.install('/usr/local/bin/good', good)} && {{ good & good && wait $!; }}", check=True)
        (pid,) = [line.split()[-1] for line in box.files.read_text("/ready").splitlines()]
        assert box.files.read_text(f"/proc/{pid}/cgroup") == "0::/background\n"
        with pytest.raises(CommandFailed, match="no such thing"):
            box.run(scripts.daemon("sh -c 'echo no such thing'", "false", "/bad.log"), check=True, timeout="4m")
