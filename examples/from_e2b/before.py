"""A program written for E2B. It knows nothing of Podbay, and runs on it unchanged:

pip install e2b
eval "$(podbay env)"
python examples/from_e2b/before.py
"""

from e2b import CommandExitException, Sandbox

SALES = "north,120\nsouth,80\nnorth,45\n"
TOTALS = "awk -F, '{ sum[$1] += $2 } END { for (region in sum) print region, sum[region] }' sales.csv | sort > totals"

with Sandbox.create(timeout=600, envs={"QUARTER": "Q3"}, allow_internet_access=False) as sandbox:
    sandbox.files.write("/home/user/sales.csv", SALES)
    sandbox.commands.run(TOTALS, cwd="/home/user", timeout=300)
    sandbox.commands.run('echo "$QUARTER, by $(whoami)"', on_stdout=lambda text: print(text, end=""), timeout=300)

    sandbox.pause()
    sandbox = Sandbox.connect(sandbox.sandbox_id)
    print(sandbox.files.read("/home/user/totals"), end="")

    try:
        sandbox.commands.run("grep west totals", cwd="/home/user", timeout=300)
    except CommandExitException as error:
        print(f"no sales in the west (exit code {error.exit_code})")
