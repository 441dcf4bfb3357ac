import pytest

from podbay.server.hardening import review

SWAPS = "Filename Type Size Used Priority\n"


@pytest.mark.parametrize(
    ("name", "path", "safe", "unsafe"),
    [
        ("sibling threads", "sys/devices/system/cpu/smt/active", "0", "1"),
        ("page merging", "sys/kernel/mm/ksm/run", "0", "1"),
        ("swap", "proc/swaps", f"{SWAPS}/dev/zram0 partition 1 0 5", f"{SWAPS}/swapfile file 1 0 -2"),
        ("processor flaws", "sys/devices/system/cpu/vulnerabilities/mds", "Not affected", "Vulnerable: no microcode"),
        ("guest timers", "sys/module/kvm/parameters/min_timer_period_us", "500", "200"),
    ],
)
def test_advice_is_given_only_where_it_applies(tmp_path, name, path, safe, unsafe):
    (tmp_path / path).parent.mkdir(parents=True)
    for text, expected in ((safe, set()), (unsafe, {name})):
        (tmp_path / path).write_text(f"{text}\n")
        assert {each.name for each in review(tmp_path) if not each.followed} - {"uids"} == expected
