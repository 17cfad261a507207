import io
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nefsens as nef
from pymc_nefsens.analysis.report.table import format_end, value_cell
from tests.analysis.exact_posteriors import posterior

NAME = "1|$a_<b>"


@pytest.fixture(scope="module")
def table():
    """One prior is tight and in conflict with 30 observations, and the other is vague."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal(NAME, 0, 1), 1, observed=np.full(30, 5.0))
        pm.Normal("x", pm.Normal("vague", 0, 100), 1, observed=0)
    rng, size = np.random.default_rng(0), (4, 2500)
    draws = {NAME: rng.normal(150 / 31, 31**-0.5, size), "vague": rng.normal(0, 1, size)}
    return nef.report(posterior(**draws), model=model)


def test_the_most_consequential_rows_come_first(table):
    assert table.index[:2].tolist() == [f"{NAME}.sigma", f"{NAME}.mu"]
    assert table["verdict"].iloc[[0, -1]].tolist() == ["sensitive", "robust"]


def test_the_prior_is_compared_with_the_data(table):
    row = table.loc[f"{NAME}.mu"]
    exact = [1 / 31, 1, 5 / (1 + 1 / 30) ** 0.5]
    np.testing.assert_allclose(row[["prior_share", "worth", "conflict"]].astype(float), exact, 0.05)
    assert f"The data conflict with the prior of {NAME}." in table.attrs["text"]


def test_only_the_priors_that_were_checked_are_cleared():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0, 1), 1, observed=np.full(30, 5.0))
        pm.Normal("x", pm.Normal("b", 0, 1), 1, observed=0)
    rng, size = np.random.default_rng(0), (4, 500)
    idata = posterior(a=rng.normal(150 / 31, 31**-0.5, size), b=rng.normal(0, 0.5**0.5, size))
    quantities = {"log": lambda p: np.log(p["b"].where(p["b"] > 0)), "rare": lambda p: p["b"] > 2.2}
    table = nef.report(idata, model=model, hyperparameters="b.mu", quantities=quantities)
    assert table.attrs["text"].endswith("no conflict between the data and the prior of b.")
    unwatched = [note for note in table.attrs["notes"] if note.startswith("Not watched")]
    assert [note.split()[3] for note in unwatched] == ["log,", "rare,"]


def test_a_value_prints_inside_its_range():
    assert value_cell(SimpleNamespace(value=12345.6, lower=12345.37, upper=12345.88)) == "12345.6"
    assert value_cell(SimpleNamespace(value=2.692582, lower=0.75, upper=np.nan)) == "2.693"


def test_an_end_at_which_nothing_moved_is_marked(table):
    [line] = [line for line in repr(table).splitlines() if line.startswith("vague.sigma ")]
    assert "≥ 100000" in line and "≤" not in line
    assert not table.loc["vague.sigma", "upper_moved"] and table.loc["vague.sigma", "upper"] == 1e5


def test_html_marks_verdicts_and_keeps_names_as_text(table):
    page = table._repr_html_()
    assert page.count(">sensitive</span>") == (table["verdict"] == "sensitive").sum()
    assert "1|$a_&lt;b&gt;.mu" in page and "<b>" not in page and "≥&nbsp;100000" in page


def test_latex_keeps_digits_footnotes_and_names(table):
    text = table.to_latex(caption="Priors")
    lower = format_end(*table.loc["vague.sigma", ["lower", "value"]])
    assert f"vague.sigma & 100 & {lower} & $\\ge$ 100000 &" in text
    assert r"1$|$\$a\_$<$b$>$.mu" in text
    assert text.index(r"\noindent {[}1{]} ") < text.index(r"\end{table}") < text.index("We varied")


def test_markdown_keeps_digits_footnotes_and_names(table, tmp_path):
    text = table.to_markdown()
    rows = [line for line in text.splitlines() if line.startswith("|")]
    assert len(rows) == len(table) + 2
    assert len({row.replace(r"\|", "").count("|") for row in rows}) == 1
    assert r"1\|\$a\_\<b\>.mu" in text and "≥ 100000" in text and "\n\\[1\\] " in text
    table.to_markdown(tmp_path / "report.md")
    table.to_markdown(buffer := io.StringIO())
    assert (tmp_path / "report.md").read_text("utf-8") == buffer.getvalue() == text


def test_selections_and_copies_still_print(table):
    assert "≥" in repr(table.query("verdict == 'robust'"))
    assert repr(pickle.loads(pickle.dumps(table))) == repr(table)
    assert type(table[["lower", "upper"]]) is pd.DataFrame
    assert "sensitive" in repr(table[["verdict", "reason"]])
    assert "We varied" in repr(table.iloc[:0])


@pytest.mark.parametrize(
    ("end", "value", "text"),
    [
        (7.4321, 25, "7.4"),
        (100.4321, 100, "100.43"),
        (-0.012345, 0, "-0.012"),
        (0.99912, 0.5, "0.99912"),
        (2.345e-7, 1, "2.3e-7"),
        (1.234e9, 1, "1.2e9"),
        (3.0, 3, "3"),
    ],
)
def test_an_end_has_the_digits_that_tell_it_from_the_value(end, value, text):
    assert format_end(end, value) == text
