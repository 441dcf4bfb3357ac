"""before.py on Podbay's own SDK, which adds rollback, live forks and the audit. The comments mark what differs."""

from podbay import Sandbox

SALES = "north,120\nsouth,80\nnorth,45\n"
TOTALS = "awk -F, '{ sum[$1] += $2 } END { for (region in sum) print region, sum[region] }' sales.csv | sort > totals"

# There is no network unless you allow some, and no time limit unless you set one.
with Sandbox.create(env={"QUARTER": "Q3"}) as box:
    box.set_deadline("10m")
    # Commands and files are root's, unless you name a user.
    box.files.write("/home/user/sales.csv", SALES, user="user")
    box.run(TOTALS, cwd="/home/user", user="user", check=True)
    box.run('echo "$QUARTER, by $(whoami)"', user="user", on_output=lambda text: print(text, end=""))

    # E2B's pause is `suspend` here, and any use wakes it.
    box.suspend()
    print(box.files.read_text("/home/user/totals"), end="")

    # A failure is a result, unless you ask for `check=True`.
    if code := box.run("grep west totals", cwd="/home/user", user="user").exit_code:
        print(f"no sales in the west (exit code {code})")
