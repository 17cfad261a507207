import numpy as np
import pytest

import pymc_nefsens as nef
from tests.plots.drawn import BACKENDS, assert_legible, normal_means, points, texts


@pytest.fixture(scope="module")
def table():
    model, idata = normal_means("$$_cost<b>$$")
    return nef.report(idata, model=model)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_range_spans_the_distances_of_its_ends(table, backend):
    pc = nef.plot_report(table.loc[["$$_cost<b>$$.mu"]], backend=backend)
    # The mean moves by 1/2 per prior sd, and its posterior sd is √½.
    exact = 0.2 * 2 * 0.5**0.5 * np.array([-1, 1])
    np.testing.assert_allclose(points(pc, "range", verdict="sensitive")[0, :2], exact, rtol=0.2)
    np.testing.assert_allclose(points(pc, "moved", verdict="sensitive")[0], exact, rtol=0.2)


def test_ends_are_labeled_and_open_ones_have_no_dot(table):
    changed = table.iloc[:1].assign(value=2.0, lower=1.234, upper=2000.0, upper_moved=False)
    pc = nef.plot_report(changed, backend="none")
    assert texts(pc, "text") == ["1.23", "≥ 2000"] and points(
        pc, "moved", verdict="sensitive"
    ).shape == (2, 1)


def test_odd_names_are_legible_and_the_rest_counted(table):
    pc = nef.plot_report(table, backend="matplotlib", max_rows=1)
    assert_legible(pc)
    assert pc.get_viz("plot").get_title() == "Not shown: 1 sensitive"


def test_rows_without_a_range_say_why(table):
    changed = table.assign(lower_distance=np.nan, upper_distance=np.nan, verdict="undecided")
    [labels] = texts(nef.plot_report(changed, backend="none"), "yticks")
    assert all("(no step" in label for label in labels)


def test_other_tables_are_refused(table):
    with pytest.raises(TypeError, match=r"nef\.report"):
        nef.plot_report(table[["lower", "upper"]])
