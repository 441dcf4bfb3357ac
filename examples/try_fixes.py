"""Tries several fixes at once, each in a fork of one sandbox, and keeps the fork whose tests pass.

The set-up is done once. Each fork starts with its files, memory and processes, and none can spoil another.
"""

import asyncio
import sys
from pathlib import Path

from podbay import AsyncSandbox, PodbayError

TESTS = "python -B -m unittest"


def propose(source: str, failure: str) -> dict[str, str]:
    """REPLACE THIS with calls to your model: send it the source and the failure, and return the new sources that it
    offers, each under a title. This script stands in for one, and knows only the bug in examples/broken."""
    results = {
        "take the lower value": "ordered[(len(ordered) - 1) // 2]",
        "average the two middle values": "(ordered[middle] + ordered[~middle]) / 2",
        "take the mean": "sum(ordered) / len(ordered)",
    }
    return {title: source.replace("return ordered[middle]", f"return {result}") for title, result in results.items()}


async def passes(fork: AsyncSandbox, title: str, source: str) -> bool:
    await fork.files.write("/project/stats.py", source)
    result = await fork.run(TESTS, cwd="/project", timeout="5m")
    print(f"{'fails ' if result.exit_code else 'passes'}  {title}")
    return result.exit_code == 0


async def main() -> int:
    async with AsyncSandbox.create(ephemeral=True) as box:
        await box.files.upload(Path(__file__).parent / "broken", "/project")
        failure = await box.run(TESTS, cwd="/project")
        fixes = propose(await box.files.read_text("/project/stats.py"), failure.stderr)
        forks, winner = await box.fork(len(fixes)), None
        try:
            outcomes = await asyncio.gather(*map(passes, forks, fixes, fixes.values()))
            winner = next((fork for fork, passed in zip(forks, outcomes, strict=True) if passed), None)
        finally:
            await asyncio.gather(*(fork.delete() for fork in forks if fork is not winner))
    if winner is None:
        print("No fix passed.")
        return 1
    print(f"\nKept {winner.id}. `podbay shell` opens it, and `podbay rm` deletes it.")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(asyncio.run(main()))
    except PodbayError as error:
        sys.exit(f"podbay: {error}")
