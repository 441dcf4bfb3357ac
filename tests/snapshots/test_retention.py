import itertools

from hypothesis import given
from hypothesis import strategies as st

from podbay.settings import Settings
from podbay.snapshots.retention import Kind, expired, sacrifices
from podbay.store.records import SnapshotRecord

TIERS, WEEK = Settings().snapshots.tiers, 7 * 86400


def snapshot(at, kind=Kind.ROLLING):
    return SnapshotRecord(str(at), "sbx", kind, None, {}, {}, 0, 0, at)


def test_a_busy_fortnight_leaves_every_age_covered_at_its_tiers_spacing():
    kept = []
    for now in range(0, 2 * WEEK, 60):
        kept.insert(0, snapshot(now))
        doomed = {each.id for each in expired(kept, TIERS, now)} if now % 600 == 540 else ()
        kept = [each for each in kept if each.id not in doomed]
    assert len(kept) < 140
    assert WEEK - 21600 <= now - kept[-1].created_at <= WEEK
    for newer, older in itertools.pairwise(kept):
        assert newer.created_at - older.created_at <= TIERS[min(age for age in TIERS if now - older.created_at <= age)]


@given(st.dictionaries(st.integers(0, 3 * WEEK), st.sampled_from(Kind)))
def test_what_was_asked_for_and_the_newest_always_stay_and_thinning_twice_changes_nothing(kinds):
    snapshots, now = [snapshot(*each) for each in sorted(kinds.items(), reverse=True)], 3 * WEEK
    doomed = expired(snapshots, TIERS, now)
    for each in doomed + sacrifices(snapshots):
        assert each.kind != Kind.MANUAL
        assert each is not snapshots[0]
    assert all(now - each.created_at > WEEK for each in doomed if each.kind in (Kind.COMMAND, Kind.UNDO))
    assert expired([each for each in snapshots if each not in doomed], TIERS, now) == []
