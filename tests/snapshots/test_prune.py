from tests.rig import Server, borrowed_images
from tests.snapshots.counter import count, start_counter


def test_prune_frees_what_nothing_needs_and_keeps_what_a_snapshot_does(server):
    with borrowed_images() as images, Server("[pool]\nsize = 0", images=images) as own:
        with own.create(memory_mib=384, disk_mib=300) as box:
            start_counter(box)
            box.snapshot("kept")
        (images / "machines/0dead").mkdir()
        own.restart()
        assert own.cli("prune").returncode == 0
        assert sum(not each.is_symlink() for each in images.glob("machines/[!.]*")) == 1
        with own.create("kept") as box:
            assert count(box) == (0, 0)
