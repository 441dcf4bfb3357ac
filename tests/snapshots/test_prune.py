import subprocess

from tests.rig import IMAGES, Server
from tests.snapshots.counter import count, start_counter


def test_prune_frees_what_nothing_needs_and_keeps_what_a_snapshot_does(server, tmp_path):
    images = IMAGES.with_name(f"pruned-{tmp_path.name}-{server.pid}")
    subprocess.run(["cp", "-al", IMAGES, images], check=True)
    try:
        with Server("[pool]\nsize = 0", images=images) as own:
            with own.create(cpus=2, memory_mib=512, disk_mib=300) as box:
                start_counter(box)
                box.snapshot("kept")
            (images / "machines/0dead").mkdir()
            own.restart()
            own.create().delete()
            assert own.cli("prune").returncode == 0
            assert len([*images.glob("machines/[!.]*")]) == 2
            with own.create("kept") as box:
                assert count(box) == (0, 0)
    finally:
        subprocess.run(["rm", "-rf", images], check=True)
