def test_modules_cost_nothing_until_the_kernel_asks_for_them(server):
    with server.create() as box:
        assert "veth" not in box.files.read_text("/proc/modules")
        box.run("ip link add one type veth peer name two", check=True)
        assert "veth" in box.files.read_text("/proc/modules")
        assert "Read-only" in box.run("touch /lib/modules/$(uname -r)/modules.dep").stderr
