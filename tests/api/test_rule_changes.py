def test_allow_rules_are_added_and_removed_however_they_are_spelt_or_not_at_all(server):
    with server.create(allow=["GET a.example.com", "b.example.com"], deny=["c.example.com"]) as box:
        box.change_network(add=["d.example.com", "B.example.com"], remove="get A.example.com")
        rules = {"allow": ["b.example.com", "d.example.com"], "deny": ["c.example.com"], "network": "none"}
        assert rules.items() <= box.info().network.items()
        for add, remove, why in (("e.test", "x.example.com", b"no allow rule"), ("*.com", "b.example.com", b"*.com")):
            assert why in server.cli("policy", "change", box.id, "--add", add, "--remove", remove).stderr
        assert rules.items() <= box.info().network.items()
        assert server.cli("policy", "change", box.id, "--remove", "b.example.com").returncode == 0
        assert box.info().network["allow"] == ["d.example.com"]
