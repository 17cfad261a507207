"""Every example in the README and the docs runs, and prints what its page shows.

The Python blocks of a page run in order, in one namespace. A `text` block directly after a Python
block is what that block prints. Another machine gives other draws for the same seed, so:

- a figure with a Monte Carlo error (`1.5 ± 0.1`, or a row of `nef.summary`) may differ by a few
  such errors, and the rows of a summary may come in any order;
- in a report, which prints no errors, a number may differ by 30%, and any figure may move first;
- any other decimal may differ by one in its last digit, so round it to what the draws support;
- words and whole numbers must be the same.
"""

import io
import math
import re
import textwrap
import warnings
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
every_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)

FENCE = re.compile(r"^ *```(\S*)[^\n]*\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
NUMBER = r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?"
FIGURE = re.compile(rf"({NUMBER})(?: ± ({NUMBER}))?")
SUMMARY_ROW = re.compile(rf"^(.*?) +(\S+)((?: +{NUMBER}){{7}}) +([a-z].*)$", re.MULTILINE)

# Both runs have Monte Carlo error, so this is 4.2 standard errors of their difference.
ALLOWED_ERRORS = 6
# For posterior means, sds and steps, whose Monte Carlo errors a summary does not print.
ALLOWED_SHARE = 0.03
ALLOWED_IN_A_REPORT = 0.3


class Block(NamedTuple):
    language: str
    source: str
    line: int
    output: str


class Figure(NamedTuple):
    value: float
    tolerance: float


def error_figure(mcse):
    """Compare errors by ratio: with heavy tails, they vary threefold from one seed to another."""
    return Figure(math.log(mcse), math.log(4)) if mcse else Figure(0, 0)


def read_blocks(page):
    text = page.read_text("utf-8")
    for fence in FENCE.finditer(text):
        following = FENCE.match(text[fence.end() :].lstrip("\n"))
        output = following[2] if following and following[1] == "text" else ""
        line = text.count("\n", 0, fence.start(2))
        yield Block(fence[1], textwrap.dedent(fence[2]), line, textwrap.dedent(output))


def run_block(block, page, namespace):
    """Return what a block prints, without progress bars. A warning about its calls is an error."""
    printed = io.StringIO()
    namespace |= {"__name__": "__main__", "print": partial(print, file=printed)}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="__main__")
        # The blank lines give tracebacks the page's line numbers.
        exec(compile("\n" * block.line + block.source, page, "exec"), namespace)
    return printed.getvalue()


def parse_summary_rows(output):
    """Return the figures of each (quantity, hyperparameter, verdict)."""
    rows, quantity = [], ""
    for label, hyperparameter, cells, verdict in SUMMARY_ROW.findall(output):
        quantity = label or quantity
        value, step, estimate, derivative, mcse, relative, standardized = map(float, cells.split())
        share = ALLOWED_ERRORS * mcse / abs(derivative) if derivative else 0
        figures = [
            Figure(value, 0),
            Figure(step, ALLOWED_SHARE * step),
            Figure(estimate, ALLOWED_SHARE * abs(estimate)),
            Figure(derivative, ALLOWED_ERRORS * mcse),
            error_figure(mcse),
            Figure(relative, (share + ALLOWED_SHARE) * abs(relative)),
            Figure(standardized, (share + ALLOWED_SHARE) * abs(standardized)),
        ]
        rows.append(((quantity, hyperparameter, *verdict.split()), figures))
    return sorted(rows)


def parse_report(output):
    prose = re.sub(r"\((mean|2\.5%|97\.5%)\)", "", output)
    values = [float(value) for value in re.findall(NUMBER, prose)]
    figures = [Figure(value, ALLOWED_IN_A_REPORT * abs(value)) for value in values]
    return re.sub(NUMBER, " # ", prose).split(), figures


def parse_output(output):
    """Split printed text into its words and its figures."""
    if "moves first" in output:
        return parse_report(output)
    prose = " ".join(SUMMARY_ROW.sub("", output).split())
    words, figures = FIGURE.sub(" # ", prose).split(), []
    for value, error in FIGURE.findall(prose):
        if error:
            figures.append(Figure(float(value), ALLOWED_ERRORS * float(error)))
            figures.append(error_figure(float(error)))
        else:
            last_digit = 10.0 ** Decimal(value).as_tuple().exponent
            figures.append(Figure(float(value), 1.01 * last_digit if last_digit != 1 else 0))
    for names, row in parse_summary_rows(output):
        words += names
        figures += row
    return words, figures


def outputs_agree(shown, printed):
    shown_words, shown_figures = parse_output(shown)
    printed_words, printed_figures = parse_output(printed)
    return shown_words == printed_words and all(
        abs(actual.value - expected.value) <= expected.tolerance
        for expected, actual in zip(shown_figures, printed_figures, strict=True)
    )


@every_page
def test_examples_print_what_the_page_shows(page, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {}
    for block in read_blocks(page):
        if block.language == "python":
            printed = run_block(block, page, namespace)
            plt.close("all")
            assert outputs_agree(block.output, printed), (
                f"{page.name}:{block.line} shows\n{block.output}\nbut prints\n{printed}"
            )
    assert not [record.message for record in caplog.records if record.levelname == "WARNING"]


@every_page
def test_no_block_escapes_the_tests(page):
    for block in read_blocks(page):
        assert block.language in ("python", "text", "console", "{toctree}", "{eval-rst}")


@every_page
def test_commands_exist_and_ci_runs_them(page):
    text, makefile = page.read_text("utf-8"), (ROOT / "Makefile").read_text()
    for target in re.findall(r"(?:^|`)make (\w+)(?= *[`#\n])", text, re.MULTILINE):
        assert f"\n{target}:" in makefile
    for benchmark in re.findall(r"python -m benchmarks\.(\w+)", text):
        assert (ROOT / "benchmarks" / f"{benchmark}.py").exists()

    # CI runs what `make demo` does in test_main_job.py.
    assert re.search(r"^demo:.*\n.*python -m pymc_nefsens$", makefile, re.MULTILINE)
    run_by_ci = {"make demo", ".ci/run", *(ROOT / ".ci" / "run").read_text().splitlines()}
    for block in read_blocks(page):
        for line in block.source.splitlines() if block.language == "console" else ():
            command = line.partition("#")[0].strip()
            assert command in run_by_ci or command.startswith("python -m benchmarks.")


SHOWN = """\
mu[0]  mu.m  0.05  0.0512  1.6699  -0.127  0.013  -0.0761  -0.00737  locally robust
       w.a      1    1.19  1.6699    0.18  0.002    0.108     0.245  sensitive
In all: 2 rows. It reaches 19 at mu.m=0.41 ± 0.01, 6.4 steps away.
"""


@pytest.mark.parametrize(
    ("old", "new", "agrees"),
    [
        ("-0.127", "-0.15", True),
        ("0.41", "0.44", True),
        ("6.4", "6.5", True),
        ("sensitive", "undecided", False),
        ("mu[0]", "mu[1]", False),
        ("w.a", "w.b", False),
        ("0.05 ", "0.051 ", False),
        ("1.6699", "1.8", False),
        ("-0.127", "0.127", False),
        ("0.013", "0.06", False),
        ("0.245", "0.29", False),
        ("2 rows", "3 rows", False),
        ("0.41", "0.5", False),
        ("6.4", "6.6", False),
        (SHOWN, "", False),
    ],
)
def test_only_monte_carlo_error_and_rounding_are_forgiven(old, new, agrees):
    assert outputs_agree(SHOWN, SHOWN.replace(old, new)) == agrees
