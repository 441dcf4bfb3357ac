from itertools import pairwise

from tests.snapshots.week import DAY, HOUR, live_a_week


async def test_a_week_keeps_each_tier_in_little_space(tmp_path):
    ages, stored, _ = await live_a_week(tmp_path)
    print(f"{len(ages)} snapshots in {stored / 2**20:.0f} MiB")
    assert ages[:61] == list(range(0, HOUR + 1, 60))
    assert 7 * DAY - 6 * HOUR <= ages[-1] <= 7 * DAY
    for newer, older in pairwise(ages):
        assert older - newer <= (600 if older <= 6 * HOUR else HOUR if older <= DAY else 6 * HOUR)
    assert len(ages) < 140
    assert stored < len(ages) * 8 * 2**20
