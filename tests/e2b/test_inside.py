"""Commands, terminals and files, through E2B's Python client."""

import gzip
import io
import os

import httpx
import pytest
from e2b import (
    AuthenticationException,
    CommandExitException,
    FileNotFoundException,
    FilesystemEventType,
    FileType,
    InvalidArgumentException,
    PtySize,
    TimeoutException,
)

from tests.rig import until


def test_a_command_has_its_user_folder_variables_and_status(sandbox):
    assert sandbox.commands.run("whoami; pwd").stdout == "user\n/home/user\n"
    assert (
        sandbox.commands.run("whoami; pwd; echo $A", user="root", cwd="/etc", envs={"A": "é"}).stdout
        == "root\n/etc\né\n"
    )
    with pytest.raises(CommandExitException) as failed:
        sandbox.commands.run("echo bad >&2; exit 3")
    assert (failed.value.exit_code, failed.value.stderr) == (3, "bad\n")
    with pytest.raises(AuthenticationException):
        sandbox.commands.run("true", user="nobody-of-that-name")
    with pytest.raises(InvalidArgumentException):
        sandbox.commands.run("true", cwd="/missing")


def test_a_timeout_or_a_kill_ends_the_children_too(sandbox):
    with pytest.raises(TimeoutException):
        sandbox.commands.run("sleep 1001 & sleep 1002", timeout=1)
    command = sandbox.commands.run("sleep 1003 & sleep 1004", background=True)
    assert command.kill()
    with pytest.raises(CommandExitException) as killed:
        command.wait()
    assert killed.value.exit_code == -1
    until(lambda: sandbox.commands.run("pgrep -c sleep || true").stdout == "0\n")


def test_output_with_no_listener_is_kept_for_the_next(sandbox):
    command = sandbox.commands.run("cat", background=True, stdin=True)
    command.disconnect()
    sandbox.commands.send_stdin(command.pid, "unheard")
    sandbox.commands.close_stdin(command.pid)
    until(lambda: not sandbox.commands.list())
    assert sandbox.commands.connect(command.pid).wait().stdout == "unheard"


def test_a_terminal_takes_input_and_a_new_size(sandbox):
    terminal, seen = sandbox.pty.create(PtySize(rows=24, cols=80)), []
    sandbox.pty.resize(terminal.pid, PtySize(rows=31, cols=111))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    assert terminal.wait(on_pty=seen.append).exit_code == 0
    assert b"31 111" in b"".join(seen)


def test_files_go_both_ways_in_every_encoding(sandbox):
    data = os.urandom(300_000) + bytes(3_000_000)
    for options in ({}, {"gzip": True}, {"use_octet_stream": True}):
        assert sandbox.files.write("a/b.bin", io.BytesIO(data), **options).path == "/home/user/a/b.bin"
        assert sandbox.files.read("~/a/b.bin", format="bytes") == data
    names = ['/srv/deep/q"uote', "/srv/back\\slash", "/srv/é; name=x"]
    sandbox.files.write_files([{"path": name, "data": name} for name in names])
    assert [sandbox.files.read(name) for name in names] == names
    with pytest.raises(FileNotFoundException):
        sandbox.files.read("missing")
    with pytest.raises(InvalidArgumentException):
        sandbox.files.read("/etc")


def test_the_user_owns_what_is_written_but_no_mode_binds_it(server, sandbox):
    sandbox.files.write("/opt/new/file", "x", metadata={"Origin": "test"})
    entries = sandbox.files.list("/opt", depth=2)
    assert [(each.name, each.type, each.owner) for each in entries] == [
        ("new", FileType.DIR, "user"),
        ("file", FileType.FILE, "user"),
    ]
    assert entries[1].metadata == {"origin": "test"}
    assert "root:" in sandbox.files.read("/etc/shadow")
    # The same worker threads serve native calls, which are bound.
    box = server.connect(f"sbx_{sandbox.sandbox_id}")
    refused = server.http.get(f"/v1/sandboxes/{box.id}/files", params={"path": "/etc/shadow", "user": "user"})
    assert refused.status_code == 403
    box.files.write("/opt/new/file", "y", metadata={"a": "b=c"})
    assert box.files.stat("/opt/new/file").metadata == {"a": "b=c"}


def test_folders_links_moves_and_removal(sandbox):
    assert [sandbox.files.make_dir("x/y") for _ in range(2)] == [True, False]
    sandbox.commands.run("ln -s x/y link; touch x/file")
    link = sandbox.files.get_info("link")
    assert (link.type, link.symlink_target) == (FileType.DIR, "/home/user/x/y")
    assert not sandbox.files.exists("x/file/below")
    assert sandbox.files.rename("x", "z/x").path == "/home/user/z/x"
    for _ in range(2):
        sandbox.files.remove("z")
    assert not sandbox.files.exists("z")


def test_a_watcher_has_every_change_made_before_it_is_asked(sandbox):
    watch = sandbox.files.watch_dir("/home/user", recursive=True)
    for number in range(20):
        sandbox.files.write(f"{number}", "x")
        assert (FilesystemEventType.WRITE, f"{number}") in [(each.type, each.name) for each in watch.get_new_events()]
    assert watch.get_new_events() == []
    watch.stop()


def test_a_signed_url_opens_one_path_one_way_for_a_time(sandbox):
    upload, download = sandbox.upload_url("page.html"), sandbox.download_url("page.html")
    assert (
        httpx.post(upload, files={"file": ("/etc/elsewhere", b"<script>")}).json()[0]["path"] == "/home/user/page.html"
    )
    page = httpx.get(download)
    assert (page.text, page.headers["content-type"]) == ("<script>", "application/octet-stream")
    assert page.headers["content-disposition"].startswith("attachment")
    expired = sandbox.download_url("page.html", use_signature_expiration=-5)
    for url in (upload, download.replace("page.html", "other"), f"{download}&username=root", expired):
        assert httpx.get(url).status_code == 401


def test_an_upload_that_breaks_off_leaves_the_old_file(sandbox):
    sandbox.files.write("file", "old")
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="file"\r\n\r\nnew'
    for body, headers in (
        (part, {"Content-Type": "multipart/form-data; boundary=b"}),
        (gzip.compress(b"new")[:-4], {"Content-Encoding": "gzip"}),
        (b"not gzip", {"Content-Encoding": "gzip"}),
    ):
        assert httpx.post(sandbox.upload_url("file"), content=body, headers=headers).status_code == 400
    assert sandbox.files.read("file") == "old"
