import numpy as np
import pytest
from arviz_base.labels import MapLabeller

import pymc_nefsens as nef
from tests.plots.drawn import BACKENDS, assert_legible, normal_means, points, texts


@pytest.fixture(scope="module")
def sens():
    model, idata = normal_means()
    return nef.sensitivity(idata, model=model, hyperparameters="mu.mu")


@pytest.fixture(scope="module")
def awkward():
    labels = [f"ward_{i} at $\\wrong{{ to $9 <b>a day</b>" + "_x" * i for i in range(40)]
    model, idata = normal_means("$$_cost$$", labels, draws=500)
    return nef.sensitivity(idata, model=model)


@pytest.mark.parametrize("backend", BACKENDS)
def test_points_intervals_and_threshold(sens, backend):
    pc = nef.plot_sensitivity(sens, backend=backend)
    # The mean moves by 1/2 per prior sd and is its own for each unit, with a posterior sd of √½.
    x, y = points(pc, "point", verdict="sensitive")
    np.testing.assert_allclose(x, 0.5**0.5, atol=0.04)
    assert y.tolist() == [1, 0] and x[0] > x[1]
    ends = points(pc, "interval", verdict="sensitive")[0].reshape(-1, 3)[:, :2]
    error = nef.summary(sens, round_to="none")["standardized_mcse"].to_numpy()
    np.testing.assert_allclose(ends.T, [x - 1.96 * error, x + 1.96 * error], equal_nan=False)
    assert points(pc, "threshold")[0][[0, -1]].tolist() == [-0.2, 0.2]


def test_each_label_sits_at_its_own_value(sens):
    changed = sens.copy(deep=True)
    changed["standardized"]["mu"].values[:, 0] = 0.5, -0.9
    pc = nef.plot_sensitivity(changed, backend="matplotlib")
    labels = {t.get_position()[1]: t.get_text() for t in pc.get_viz("plot").get_yticklabels()}
    drawn = {labels[y]: x for x, y in points(pc, "point", verdict="sensitive").T}
    assert drawn == {"mu[a] by mu.mu": 0.5, "mu[b] by mu.mu": -0.9}


def test_rows_that_cannot_be_drawn_say_why(sens):
    changed = sens.copy(deep=True)
    changed["standardized"]["mu"].values[:, 0] = 1e6, np.nan
    changed["verdict"]["mu"].values[:, 0] = "unreliable", "undecided"
    assert texts(nef.plot_sensitivity(changed, backend="none"), "yticks") == [
        ["mu[a] by mu.mu (unreliable, at 1e+06)", "mu[b] by mu.mu (no step)"]
    ]


def test_many_long_names_are_legible_and_the_rest_counted(awkward):
    pc = nef.plot_sensitivity(awkward, backend="matplotlib")
    assert_legible(pc)
    assert "40 most sensitive of 80" in pc.get_viz("plot").get_title()


def test_names_stay_text(awkward):
    plotly = nef.plot_sensitivity(awkward, backend="plotly", max_rows=1).get_viz("figure")
    [label] = plotly.layout.yaxis.ticktext
    assert "&lt;b&gt;" in label and "$" not in label
    bokeh = nef.plot_sensitivity(awkward, backend="bokeh", max_rows=1).get_viz("plot")
    [label] = bokeh.yaxis[0].major_label_overrides.values()
    assert "$$" not in str(getattr(label, "text", label))


def test_arviz_arguments(sens):
    visuals = {"point": {"color": "red"}, "threshold": False, "xlabel": {"text": "effect"}}
    labeller = MapLabeller({"mu": r"$\mu$"})
    pc = nef.plot_sensitivity(sens, coords={"unit": "b"}, labeller=labeller, visuals=visuals)
    axes = pc.get_viz("plot")
    assert [t.get_text() for t in axes.get_yticklabels()] == [r"$\mu$[b] by mu.mu"]
    assert pc.get_viz("point", verdict="sensitive").get_facecolor().tolist() == [[1, 0, 0, 1]]
    assert "threshold" not in pc.viz and axes.get_xlabel() == "effect"
    assert visuals["xlabel"] == {"text": "effect"}
    assert nef.plot_sensitivity(sens, plot_collection=pc) is pc
    assert len(points(pc, "point", verdict="sensitive")[0]) == 2


@pytest.mark.parametrize(
    "options, message",
    [
        ({"visuals": {"dot": False}}, "dot"),
        ({"backend": "qt"}, "qt"),
        ({"max_rows": 0}, "max_rows"),
    ],
)
def test_bad_options_are_named(sens, options, message):
    with pytest.raises(ValueError, match=message):
        nef.plot_sensitivity(sens, **options)


def test_an_empty_selection_is_refused(sens):
    with pytest.raises(ValueError, match="no rows"):
        nef.plot_sensitivity(sens, hyperparameters=[])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cell_of_the_grid_shows_its_worst_element(backend):
    """Among 300 elements, one is unreliable in the first cell, and one large in the other."""
    model, idata = normal_means(labels=range(300), draws=150)
    sens = nef.sensitivity(idata, model=model, var_names="mu").copy(deep=True)
    sens["verdict"]["mu"].values[:] = "locally robust"
    sens["verdict"]["mu"].values[7, 1] = "unreliable"
    sens["standardized"]["mu"].values[:] = 0.01
    sens["standardized"]["mu"].values[5, 0] = -0.19
    pc = nef.plot_sensitivity(sens, compact=True, backend=backend)
    assert points(pc, "point", verdict="unreliable").ravel().tolist() == [0, 0]
    assert points(pc, "point", verdict="locally robust").ravel().tolist() == [1, 0]
    if backend == "matplotlib":
        small, large = (
            pc.get_viz("point", verdict=v).get_sizes() for v in ("unreliable", "locally robust")
        )
        assert large > 5 * small
        axes = pc.get_target("standardized", {})
        assert [t.get_text() for t in axes.get_xticklabels()] == ["mu.sigma", "mu.mu"]
        assert [t.get_text() for t in axes.get_yticklabels()] == ["mu (worst of 300)"]


def test_a_grid_of_many_hyperparameters_is_legible():
    model, idata = normal_means("_cost $^{", [f"ward $ {i}" for i in range(60)], draws=150)
    sens = nef.sensitivity(idata, model=model, elementwise=True)
    pc = nef.plot_sensitivity(sens, compact=True)
    assert_legible(pc)
    axes = pc.get_target("standardized", {})
    assert len(axes.get_xticklabels()) == 40 and "Not shown: " in axes.get_title()
