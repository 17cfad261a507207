import numpy as np
import pymc as pm
import pytest

import pymc_nefsens as nef
from tests.plots.drawn import BACKENDS, assert_legible, normal_means, points, texts


@pytest.fixture(scope="module")
def result():
    model, idata = normal_means()
    others = {"<hopeful> $": {"mu": pm.Normal.dist([0, 0.6], 1)}, "far": {"mu.mu": 30}}
    with pytest.warns(nef.ReweightingWarning, match="No estimate at far"):
        return nef.reweight(idata, others, model=model)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_quantity_that_moves_most_comes_first(result, backend):
    pc = nef.plot_forest(result, backend=backend)
    for source, mean, row in (("present prior", 1.5, 2), ("reweighted", 1.8, 1)):
        drawn = points(pc, "point", quantity=0, source=source)
        np.testing.assert_allclose(drawn.ravel(), [mean, row], atol=0.03)
        x, y = points(pc, "interval", quantity=0, source=source).astype(float)
        np.testing.assert_allclose(x[y == row], mean + np.array([-1.386, 1.386]), atol=0.06)


def test_missing_and_unreliable_rows_are_marked(result):
    result = result.copy(deep=True)
    result["reason"]["mu"].values[0, 0] = "the chains disagree"
    result["upper"]["mu"].values[1, 0] = np.nan
    result["spread_reason"]["mu"].values[1, 0] = "a thin tail"
    pc = nef.plot_forest(result, backend="none")
    assert texts(pc, "text", quantity=0) == ["no estimate", "no interval"]
    assert points(pc, "point", quantity=0, source="reweighted")[1] == 1
    assert points(pc, "point", quantity=1, source="unreliable")[1] == 1


def test_many_long_names_are_legible():
    model, idata = normal_means(
        "_cost $^{", [f"a long name for $ward {i}" for i in range(300)], 150
    )
    result = nef.reweight(idata, {"_cost $^{": pm.StudentT.dist(300, mu=0, sigma=1)}, model=model)
    pc = nef.plot_forest(result)
    assert_legible(pc)
    assert "12 of 300 shown:" in [t.get_text() for t in pc.get_viz("figure").legends[0].texts]
    assert_legible(nef.plot_forest(result, max_panels=1))


def test_each_plot_refuses_the_result_of_the_other(result):
    model, idata = normal_means(draws=100)
    with pytest.raises(TypeError, match=r"result of nef\.reweight"):
        nef.plot_forest(nef.sensitivity(idata, model=model))
    with pytest.raises(TypeError, match=r"result of nef\.sensitivity"):
        nef.plot_sensitivity(result)
