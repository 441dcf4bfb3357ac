"""Random lifecycles against a model, with and without the server being killed in the middle of them.

`make test-soak` runs these for much longer.
"""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from podbay import ServiceUnavailable
from tests.rig import PATIENCE, Server, is_alive, processes_using, until
from tests.snapshots.counter import count, start_counter

STEPS = int(os.environ.get("PODBAY_TEST_STEPS", 25))
KILLS = int(os.environ.get("PODBAY_TEST_KILLS", 8))
SEED = int(os.environ.get("PODBAY_TEST_SEED", 1))
# Collection and rolling snapshots go on all the while.
BUSY = f"[pool]\nsize = 0\n[snapshots]\nevery = {PATIENCE / 60}\ntiers = {{ 5s = '2s' }}"


class Model:
    """What each sandbox's counter may be, and what each acknowledged snapshot holds."""

    def __init__(self, server, seed):
        self.server, self.dice = server, random.Random(seed)
        first = server.create()
        start_counter(first)
        self.values, self.snapshots = {first.id: {0}}, {}

    def check(self, sandbox_id, add=0):
        memory, disk = count(self.server.connect(sandbox_id), add)
        assert memory == disk
        assert memory - add in self.values[sandbox_id]
        self.values[sandbox_id] = {memory}
        return memory

    def choose(self, moves):
        """A move that is ready to be made. It keeps the model true whether or not it is acknowledged."""
        sandbox_id, move = self.dice.choice([*self.values]), self.dice.choice(moves)
        box, value = self.server.connect(sandbox_id), self.check(sandbox_id, self.dice.randrange(1, 1000))
        own = [each for each, (owner, _) in self.snapshots.items() if owner == sandbox_id]
        target = self.dice.choice(own) if own else None

        def snapshot():
            self.snapshots[box.snapshot().id] = sandbox_id, value

        def rollback():
            self.values[sandbox_id].add(self.snapshots[target][1])
            box.rollback(target)
            self.values[sandbox_id] = {self.snapshots[target][1]}

        def forget():
            del self.snapshots[target]
            box.delete_snapshot(target)

        def fork():
            self.unborn = self.snapshots[target][1] if target else value
            self.values |= {copy.id: {self.unborn} for copy in box.fork(2, snapshot=target)}

        def delete():
            del self.values[sandbox_id]
            self.unborn = value
            box.delete()

        if move == "wake":
            box.suspend()
        if move in ("rollback", "forget") and not target:
            move = "snapshot"
        if move == "fork" and len(self.values) > 2:
            move = "delete"
        self.last = move
        return {each.__name__: each for each in (snapshot, rollback, forget, fork, delete)}.get(move) or getattr(
            box, move
        )

    def reconcile(self):
        """After a kill: a fork made both of its copies or neither, and a delete happened or did not."""
        surprises = {each.id for each in self.server.sandboxes()} - self.values.keys()
        assert len(surprises) in {0, {"fork": 2, "delete": 1}.get(self.last)}
        self.values |= {each: {self.unborn} for each in surprises}

    def finish(self):
        for sandbox_id in self.values:
            self.check(sandbox_id)
            box = self.server.connect(sandbox_id)
            own = [each for each, (owner, _) in self.snapshots.items() if owner == sandbox_id]
            assert set(own) <= {each.id for each in box.snapshots()}
            for snapshot in own[-3:]:
                box.rollback(snapshot)
                assert count(box) == (self.snapshots[snapshot][1],) * 2
            pid = self.server.vmm_pid(sandbox_id)
            box.delete()
            assert not is_alive(pid)
        until(lambda: not processes_using(self.server.path / "sandboxes"))
        until(lambda: not [*(self.server.path / "snapshots").iterdir(), *(self.server.path / "sandboxes").iterdir()])


MOVES = ["snapshot", "snapshot", "rollback", "rollback", "forget", "fork", "pause", "suspend", "wake"]


def test_random_lifecycles():
    with Server(BUSY) as server:
        model = Model(server, SEED)
        for _ in range(STEPS):
            model.choose(MOVES)()
        model.finish()


def test_the_server_is_killed_at_random_moments_of_capture_restore_and_collection():
    with Server(BUSY) as server, ThreadPoolExecutor(1) as threads:
        model, interrupted, durations = Model(server, SEED), 0, {}
        while interrupted < KILLS:
            move, started = threads.submit(model.choose(MOVES)), time.monotonic()
            # Each kind of move is timed once, so that the kills fall all over it.
            with suppress(TimeoutError):
                move.exception(model.dice.random() * durations[model.last] if model.last in durations else None)
            durations.setdefault(model.last, time.monotonic() - started)
            server.restart()
            with suppress(ServiceUnavailable):
                move.result()
            interrupted += bool(move.exception())
            model.reconcile()
        model.finish()
