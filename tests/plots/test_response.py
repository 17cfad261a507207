import numpy as np
import pymc as pm
import pytest

import pymc_nefsens as nef
from tests.plots.drawn import BACKENDS, assert_legible, normal_means, points, posterior, texts


@pytest.fixture(scope="module")
def fit():
    return normal_means()


@pytest.mark.parametrize("backend", BACKENDS)
def test_curve_tangent_and_tipping_point(fit, backend):
    model, idata = fit
    pc = nef.plot_response(idata, "mu[b]", "mu.sigma", model=model, target=1.2, backend=backend)
    sigma, mean = points(pc, "curve")
    near = (sigma > 0.6) & (sigma < 1.3)
    assert near.sum() > 3
    np.testing.assert_allclose(mean[near], 3 / (1 + sigma[near] ** -2), atol=0.05)
    x, y = points(pc, "tangent")
    np.testing.assert_allclose(np.diff(y) / np.diff(x), 1.5, rtol=0.06)
    np.testing.assert_allclose(points(pc, "current").ravel(), [1, 1.5], atol=0.02)
    np.testing.assert_allclose(
        points(pc, "tipping_point").ravel(), [(2 / 3) ** 0.5, 1.2], atol=0.02
    )


def test_the_curve_stops_where_the_weights_fail(fit):
    model, idata = fit
    values = [-12, -0.5, 0.5, 12]
    pc = nef.plot_response(idata, "mu[a]", "mu.mu", model=model, values=values, backend="none")
    assert points(pc, "curve")[0].tolist() == [-0.5, 0, 0.5]
    spans = [pc.get_viz("unreliable", side=side) for side in ("below", "above")]
    assert [(span["xmin"], span["xmax"]) for span in spans] == [(-12, -0.5), (0.5, 12)]
    band = pc.get_viz("band")
    # Under the present prior the error is that of a mean of 20,000 independent draws.
    half_width = (band["y_top"] - band["y_bottom"])[1] / 2
    np.testing.assert_allclose(half_width, 1.96 * (0.5 / 20_000) ** 0.5, rtol=0.25)


def test_each_panel_shows_its_own_quantity(fit):
    model, idata = fit
    twice = {"twice": lambda p: 2 * p["mu"]}
    pc = nef.plot_response(
        idata,
        ["twice", "mu[a]"],
        "mu.mu",
        model=model,
        quantities=twice,
        values=[0.2],
        backend="none",
    )
    for i, (title, mean) in enumerate([("twice[a]", 1.2), ("twice[b]", 3.2), ("mu[a]", 0.6)]):
        assert pc.get_viz("title", quantity=i)["string"] == title
        np.testing.assert_allclose(points(pc, "curve", quantity=i)[1, -1], mean, atol=0.04)


def test_a_bound_has_a_curve_on_the_side_where_the_support_shrinks():
    with pm.Model() as model:
        pm.Uniform("u", 0, 2)
    idata = posterior(u=np.random.default_rng(0).uniform(0, 2, (4, 2000)))
    pc = nef.plot_response(idata, "u", "u.upper", model=model, backend="none")
    assert pc.get_viz("unreliable", side="above")["xmax"] > 2.2
    upper, mean = points(pc, "curve")
    assert upper[0] < 1.5 and upper[-1] == 2
    np.testing.assert_allclose(mean, upper / 2, atol=0.03)


def test_chains_that_disagree_are_marked(fit):
    model, idata = fit
    idata = idata.copy(deep=True)
    idata["posterior"]["mu"].values[0] += 2
    with pytest.warns(UserWarning, match="disagree"):
        pc = nef.plot_response(idata, "mu[a]", "mu.mu", model=model, values=[0.1], backend="none")
    assert texts(pc, "title") == ["mu[a]\n(unreliable)"]


def test_many_long_names_are_legible():
    model, idata = normal_means(
        "_cost $^{", [f"a rather long name for $ward {i}" for i in range(10)], 500
    )
    assert_legible(nef.plot_response(idata, "_cost $^{", "_cost $^{.mu", model=model, values=[0.1]))


def test_too_many_panels_are_refused():
    model, idata = normal_means(labels=range(41), draws=10)
    with pytest.raises(ValueError, match="41 quantities"):
        nef.plot_response(idata, "mu", "mu.mu", model=model)


def test_col_wrap_is_read_as_in_arviz():
    model, idata = normal_means(labels=range(4), draws=500)
    options = {"model": model, "values": [0.1], "backend": "matplotlib"}
    pc = nef.plot_response(idata, "mu", "mu.mu", col_wrap=None, **options)
    assert pc.get_target("estimate", {"quantity": 0}).get_gridspec().get_geometry() == (2, 2)
    with pytest.raises(ValueError, match="col_wrap"):
        nef.plot_response(idata, "mu", "mu.mu", col_wrap=0, **options)


def test_the_interval_and_where_it_reaches_the_target(fit):
    model, idata = fit
    options = {"model": model, "interval": True, "target": 0.3, "backend": "none"}
    pc = nef.plot_response(idata, "mu[b]", "mu.mu[b]", values=[-0.5, 0.5], **options)
    for visual, side in (("lower", -1), ("upper", 1)):
        mu, end = points(pc, visual)
        np.testing.assert_allclose(end, (3 + mu) / 2 + side * 1.96 * 0.5**0.5, atol=0.06)
    np.testing.assert_allclose(points(pc, "tipping_point").ravel(), [0.372, 0.3], atol=0.08)


@pytest.mark.parametrize(
    ("name", "log_scale", "scale"),
    [
        ("a.sigma", None, "log"),
        ("a.sigma", False, "linear"),
        ("a.mu", None, "linear"),
        ("z.p", None, "linear"),
    ],
)
def test_only_a_scale_gets_a_logarithmic_axis_and_grid(name, log_scale, scale):
    with pm.Model():
        pm.Normal("y", pm.Normal("a", 1, 2), 0.1, observed=1.0)
        pm.Bernoulli("z", 0.3)
        rng = np.random.default_rng(0)
        idata = posterior(a=rng.normal(1, 0.1, (4, 500)), z=rng.binomial(1, 0.3, (4, 500)))
        pc = nef.plot_response(idata, "a", name, log_scale=log_scale)
    assert pc.get_target("estimate", {"quantity": 0}).get_xscale() == scale
    x = points(pc, "curve")[0]
    gaps = np.diff(np.log(x) if scale == "log" else x)
    assert np.isclose(gaps, gaps.max()).sum() >= len(gaps) - 2  # The present value splits one.
    assert_legible(pc)
