"""A coding agent clones a private repository, mends it and pushes a branch, with a token that it never sees.

    python examples/coding_agent.py                                   # against a git server that it starts on loopback
    FORGE_TOKEN=... python examples/coding_agent.py --repository https://git.example.com/team/stats.git

The sandbox's $FORGE_TOKEN is a placeholder. The gateway puts the real value in, outside the VM, on requests to the
repository's host, and nothing else on the network can be reached.
"""

import argparse
import os
import sys
from typing import NamedTuple
from urllib.parse import urlsplit
from uuid import uuid4

from podbay import PodbayError, Sandbox, Secret

TASK = "Clone $REPOSITORY with the password in $FORGE_TOKEN, make its tests pass, and push the branch `fix`."
MOST_STEPS = 20
MOST_OUTPUT = 4000


class Step(NamedTuple):
    command: str
    exit_code: int
    output: str


def next_command(task: str, steps: list[Step]) -> str | None:
    """REPLACE THIS with a call to your model: send it the task and the steps so far, and return the shell command that
    it asks for, or None when it is done. This script stands in for one, and knows only the bug in examples/broken."""
    tests = "cd repo && python -B -m unittest"
    if not steps:
        return 'echo "my token is $FORGE_TOKEN"'
    last = steps[-1]
    if last.command.startswith("echo"):
        return 'git clone -q "https://agent:$FORGE_TOKEN@${REPOSITORY#https://}" repo'
    if last.command == tests and last.exit_code:
        return "sed -i 's|return ordered.middle.$|return (ordered[middle] + ordered[~middle]) / 2|' repo/stats.py"
    if last.command == tests:
        return "cd repo && git commit -qam 'Average the two middle values' && git push -q origin HEAD:refs/heads/fix"
    return None if last.exit_code or "git push" in last.command else tests


def work(box: Sandbox, task: str) -> bool:
    steps: list[Step] = []
    while len(steps) < MOST_STEPS:
        if (command := next_command(task, steps)) is None:
            return bool(steps) and steps[-1].exit_code == 0
        result = box.run(command, timeout="10m")
        steps.append(Step(command, result.exit_code, (result.stdout + result.stderr)[-MOST_OUTPUT:]))
        print(f"$ {command}\n{steps[-1].output}", flush=True)
    return False


def main(repository: str, token: str) -> int:
    place = urlsplit(repository)
    # With its path as well as its host, the token opens this repository alone, whatever else it has rights to.
    secret = Secret.set(f"agent-{uuid4().hex[:8]}", token, hosts=[place.netloc + place.path], env="FORGE_TOKEN")
    env = {"REPOSITORY": repository, "EMAIL": "agent@example.com"}
    try:
        with Sandbox.create(secrets=[secret.name], env=env, ephemeral=True) as box:
            done = work(box, TASK)
            print("What the gateway saw:")
            for each in box.audit():
                verdict = "allowed" if each.allowed else "refused"
                print(f"  {verdict} {each.target}{', with the real token' * bool(each.secrets)}")
    finally:
        Secret.delete(secret.name)
    return 0 if done else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repository", help="its https:// address; the token is taken from $FORGE_TOKEN")
    parser.add_argument("--folder", default="~/.cache/podbay-practice", help="the state folder for the practice run")
    arguments = parser.parse_args()
    if arguments.repository and not (arguments.repository.startswith("https://") and os.environ.get("FORGE_TOKEN")):
        parser.error("--repository takes an https:// address, and needs FORGE_TOKEN to be set")
    try:
        if arguments.repository:
            sys.exit(main(arguments.repository, os.environ["FORGE_TOKEN"]))
        from practice_forge import practice

        with practice(arguments.folder) as (repository, token):
            sys.exit(main(repository, token))
    except PodbayError as error:
        sys.exit(f"podbay: {error}")
