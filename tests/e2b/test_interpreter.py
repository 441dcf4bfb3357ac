"""The code interpreter, through E2B's client and natively."""

import base64
import json

import pytest
from e2b import TimeoutException
from e2b_code_interpreter import Sandbox

from podbay import FailedPrecondition, InvalidRequest, NotFound

TEMPLATE = "code-interpreter-v1"
FOREVER = {"python": "while True: pass", "javascript": "while (true) {}", "bash": "while :; do sleep 1; done"}
CHARTS = """
import matplotlib.pyplot as plt
figure, (line, bar, pie, box) = plt.subplots(1, 4, dpi=20)
line.plot([1, 2], [3, 4], label="rise"); line.set_xlabel("Time (s)")
bar.barh(["a", "b"], [5, 6])
pie.pie([1, 3], labels=["x", "y"])
box.boxplot([[1, 2, 3, 4, 50]], tick_labels=["only"])
plt.show()
"""


@pytest.fixture(scope="module")
def box(server, prepared):
    with server.create(TEMPLATE, env={"LASTING": "sandbox"}) as made:
        yield made


@pytest.fixture
def sandbox(box):
    return Sandbox.connect(box.id)


def test_a_new_sandbox_has_a_running_kernel_with_random_numbers_of_its_own(prepared):
    draws = set()
    for _ in range(2):
        with Sandbox.create() as sandbox:
            assert sandbox.commands.run("ls /run/podbay-interpreter", user="root").stdout.count("socket") == 1
            done = sandbox.run_code("import random, numpy; [random.random(), numpy.random.rand()]")
            assert done.execution_count == 1
            draws.update(done.results[0].json)
    assert len(draws) == 4


def test_output_results_and_errors(sandbox):
    done = sandbox.run_code("import sys; x = 'a\\u2028b'; print(x); print('bad', file=sys.stderr); x[0]")
    assert (done.logs.stdout, done.logs.stderr, done.text) == (["a\u2028b\n"], ["bad\n"], "a")
    error = sandbox.run_code("x.missing").error
    assert error.name == "AttributeError" and "x.missing" in error.traceback and "\x1b" not in error.traceback
    table = sandbox.run_code("import pandas; pandas.DataFrame({'a': [1, None]})").results[0]
    assert table.data == {"a": [1, None]} and "<table" in table.html


def test_a_figure_comes_as_an_image_and_as_data(sandbox):
    (result,) = sandbox.run_code(CHARTS).results
    assert base64.b64decode(result.png).startswith(b"\x89PNG")
    line, bar, pie, box = result.chart.elements
    assert (line.x_unit, line.elements[0].label, line.elements[0].points) == ("s", "rise", [(1, 3), (2, 4)])
    assert [(each.label, each.value) for each in bar.elements] == [("a", 5), ("b", 6)]
    assert [(each.label, each.angle) for each in pie.elements] == [("x", 90), ("y", 270)]
    assert [(each.label, each.median, each.outliers) for each in box.elements] == [("only", 3, [50])]


def test_javascript_has_imports_await_and_errors(sandbox):
    code = "import path, { sep as s } from 'path'; const a = await import('os'); console.log(s); path.join('a', 'b')"
    for _ in range(2):
        done = sandbox.run_code(code, language="js")
        assert (done.error, done.logs.stdout, done.text) == (None, ["/\n"], "a/b")
    assert sandbox.run_code("null.x", language="js").error.name == "TypeError"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import os; print(os.environ['LASTING'], os.environ.get('PASSING', '-'))"),
        ("javascript", "console.log(process.env.LASTING, process.env.PASSING ?? '-')"),
        ("bash", "bash -c 'echo $LASTING ${PASSING:--}'"),
    ],
)
def test_a_cells_variables_go_with_it(box, language, code):
    assert box.run_code(code, language=language, env={"LASTING": "it's", "PASSING": "p"}).stdout == "it's p\n"
    assert box.run_code(code, language=language).stdout == "sandbox -\n"


@pytest.mark.parametrize(
    ("language", "keep", "show"),
    [
        ("python", "kept = 7", "print(kept)"),
        ("javascript", "let kept = 7", "console.log(kept)"),
        ("bash", "kept=7", "echo $kept"),
    ],
)
def test_a_timeout_interrupts_the_cell_and_keeps_the_variables(box, sandbox, language, keep, show):
    assert box.run_code(keep, language=language).error is None
    with pytest.raises(TimeoutException):
        sandbox.run_code(FOREVER[language], language=language, timeout=1)
    assert box.run_code(FOREVER[language], language=language, timeout=1).error.name == "TimeoutError"
    assert box.run_code(show, language=language).stdout == "7\n"


def test_contexts_are_apart_and_can_be_restarted_and_removed(box, sandbox):
    context = sandbox.create_code_context(cwd="/srv/new")
    box.run_code("apart = 1")
    assert (
        sandbox.run_code("import os; own = os.getcwd(); own, 'apart' in dir()", context=context).text
        == "('/srv/new', False)"
    )
    sandbox.restart_code_context(context)
    assert box.run_code("own", context=context.id).error.name == "NameError"
    sandbox.remove_code_context(context)
    assert [each.id for each in box.interpreter.contexts()] == ["python", "javascript", "bash"]
    with pytest.raises(NotFound):
        box.run_code("1", context=context.id)
    with pytest.raises(InvalidRequest):
        box.run_code("1", language="r")


def test_a_kernel_that_dies_is_reported_and_replaced(box):
    assert box.run_code("false", language="bash").error.value == "1"
    assert box.run_code("exit", language="bash").error.name == "KernelDied"
    assert box.run_code("echo new", language="bash").stdout == "new\n"


def test_the_command_line(server, box):
    assert server.cli("code", box.id, "print('a'); 6 * 7").stdout == b"a\n42\n"
    failed = server.cli("code", box.id, "--json", input=b"1 / 0")
    assert (failed.returncode, json.loads(failed.stdout)["error"]["name"]) == (1, "ZeroDivisionError")


def test_a_fork_has_the_variables_and_a_killed_service_starts_again(box):
    box.run_code("inherited=yes", language="bash")
    (fork,) = box.fork(1)
    with fork:
        assert fork.run_code("echo $inherited", language="bash").stdout == "yes\n"
        service = fork.run_code("echo $PPID", language="bash").stdout.strip()
        fork.run(f"kill -KILL {service}; while [ -e /proc/{service} ]; do sleep 0.1; done", check=True)
        assert fork.run_code("echo ${inherited:-no}", language="bash").stdout == "no\n"


def test_another_template_has_no_interpreter(server):
    with server.create() as plain, pytest.raises(FailedPrecondition, match=TEMPLATE):
        plain.run_code("1")
