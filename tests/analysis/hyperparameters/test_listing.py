import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.abstract import MeasurableOp
from pytensor.compile.builders import OpFromGraph

import pymc_nefsens as nef
from tests.analysis.exact_posteriors import SIZE, assert_derivative, posterior, slope

DOSE = np.array([1.0, 3.0])


def included(**options):
    table = nef.hyperparameters(**options)
    return table.loc[table["included"], "value"].to_dict()


def left_out():
    table = nef.hyperparameters()
    return table.loc[~table["included"], "reason"].to_dict()


def test_equal_entries_are_one_hyperparameter_and_unequal_ones_are_one_each():
    with pm.Model(coords={"site": ["a", "b"]}):
        pm.Normal("x", [1, 2], np.full(2, 3.0), dims="site")
        assert included() == {"x.mu[a]": 1, "x.mu[b]": 2, "x.sigma": 3}
        assert list(included(elementwise=True))[2:] == ["x.sigma[a]", "x.sigma[b]"]


def test_matrices_count_each_free_entry_once():
    with pm.Model():
        pm.MvNormal("a", 0, cov=[[2, 0.5], [0.5, 1]])
        pm.MvNormal("b", 0, chol=[[2, 0], [0.5, 1]])
        names = [name for name in included() if ".mu" not in name]
    assert names[:3] == ["a.cov[0, 0]", "a.cov[0, 1]", "a.cov[1, 1]"]
    assert names[3:] == ["b.chol[0, 0]", "b.chol[1, 0]", "b.chol[1, 1]"]


def test_names_say_what_was_differentiated_where_the_typed_argument_is_lost():
    with pm.Model():
        pm.Gamma("g", mu=2, sigma=0.5)
        with pm.Model("inner"):
            pm.Beta("p", mu=0.25, nu=4)
        assert included() == {"g.alpha": 16, "g.beta": 8, "inner::p.alpha": 1, "inner::p.beta": 3}


def test_which_data_count():
    with pm.Model() as model:
        scale, centre = pm.Data("scale", 2.0), pm.Data("centre", [1.0, 3.0])
        design, y = pm.Data("design", np.eye(2)), pm.Data("y_data", [0.0, 1.0])
        pm.Data("unused", 1.0)
        pm.Normal("y", design @ pm.Normal("b", centre, 2 * scale), 1, observed=y)
        assert included() == {"scale": 2, "centre[0]": 1, "centre[1]": 3}
        assert set(left_out()) == {"design", "unused", "b.sigma"}
        pm.set_data({"centre": [5.0, 5.0]})
        assert included() == {"scale": 2, "centre": 5}
    with pytest.raises(ValueError, match=r"'y_data' cannot be varied. It holds observed data"):
        nef.sensitivity(posterior(b=np.zeros((1, 9, 2))), model=model, hyperparameters="y_data")


def test_a_variable_added_later_is_found():
    with pm.Model():
        pm.HalfNormal("a", 2)
        assert included() == {"a.sigma": 2}
        pm.Exponential("b", 3)
        assert included() == {"a.sigma": 2, "b.lam": 3}


def cholesky_factor():
    return pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))[0]


@pytest.mark.parametrize(
    ("use", "is_offset"),
    [
        (lambda z: 1 + pm.HalfNormal("tau") * z, True),
        (lambda z: pt.exp(pm.Normal("log_tau", 0, 2)) * (0.5 * z[[0, 1, 0]]).cumsum(), True),
        (lambda z: z / pt.sqrt(pm.Gamma("precision", 2, 1)), True),
        (lambda z: cholesky_factor() @ z, True),
        (lambda z: 2 * z, False),
        (lambda z: pm.HalfNormal("tau") * z + z, False),
        (lambda z: pm.Normal("covariate", 0, 2) * z, False),
        (lambda z: pm.Bernoulli("is_used", 0.5) * z, False),
        (lambda z: pm.HalfNormal("tau") / z, False),
        (lambda z: z * DOSE / pm.LogNormal("volume", 0.7, 0.05), False),
        (lambda z: pm.HalfNormal("tau") * pm.HalfCauchy("local", 1, shape=2) * z, True),
        (lambda z: z * DOSE / (pm.LogNormal("ed50") + DOSE), False),
        (lambda z: z * pt.exp(-pm.HalfNormal("decay") * DOSE), False),
        (lambda z: z * pt.exp(pm.Normal("growth") * DOSE), False),
        (lambda z: z * pm.Beta("share", 2, 2), False),
        (lambda z: (tau := pm.HalfNormal("tau")) * z + tau, False),
        (lambda z: (tau := pm.HalfNormal("tau")) * z + pm.Normal("other", 0, tau), False),
        (lambda z: pm.HalfNormal("tau") * z.prod(), False),
        (lambda z: pm.HalfNormal("tau") * pt.cumprod(z), False),
    ],
)
def test_only_offsets_of_a_random_scale_are_structure(use, is_offset):
    with pm.Model():
        pm.Normal("y", use(pm.Normal("z", shape=2)).sum(), 1, observed=1.0)
        assert ("z.sigma" in included()) != is_offset
        assert ("non-centred" in left_out().get("z.mu", "")) == is_offset


def test_a_single_standard_normal_is_no_offset():
    with pm.Model():
        pm.Normal("y", pm.HalfNormal("tau") * pm.Normal("z"), 1, observed=1.0)
        assert "z.sigma" in included()


def shifted(shift, scale, size):
    return shift + scale * pm.HalfNormal.dist(size=size)


def hard_limit():
    x = pm.Normal("v", 0, 2)
    pm.Potential("limit", pt.switch(x > pm.Data("c", 0.0), 0, -np.inf))


def jump():
    x = pm.Normal("v", 0, 2)
    pm.Normal("y", pt.switch(x > pm.Data("c", 0.0), 1, 0), 1, observed=1.0)


def moving_transform():
    limit = pm.Data("c", 0.0)
    interval = pm.distributions.transforms.Interval(bounds_fn=lambda *_: (limit, None))
    pm.Normal("v", 1, 2, transform=interval)


@pytest.mark.parametrize(
    ("build", "refused", "kept"),
    [
        (lambda: pm.CustomDist("v", 0.0, 2.0, dist=shifted), "v.shift", "v.scale"),
        (lambda: pm.ZeroInflatedPoisson("v", psi=1, mu=2), "v.psi", "v.mu"),
        (lambda: pm.Binomial("v", pm.Data("c", 4.0), 0.5), "c", "v.p"),
        (hard_limit, "c", "v.sigma"),
        (jump, "c", "v.sigma"),
        (moving_transform, "c", "v.sigma"),
    ],
)
def test_what_moves_the_support_is_left_out_and_refused_by_name(build, refused, kept):
    with pm.Model():
        build()
        assert kept in included()
        assert refused in left_out()
        with pytest.raises(ValueError, match=f"'{refused}' has no derivative"):
            nef.sensitivity(posterior(v=np.ones((1, 9))), hyperparameters=[refused])


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda a: pm.HalfNormal("v", a**1.5), {"v.sigma.exponent": 1.5}),
        (lambda a: pm.HalfNormal("v", tau=a / 4), {"v.tau.divisor": 4}),
        (lambda a: pm.HalfNormal("v", pm.Deterministic("s", 3 * a)), {"v.sigma.factor": 3}),
        (lambda a: pm.Gamma("v", mu=a + 1, sigma=a), {"v.mu.addend": 1}),
        (
            lambda a: pm.Poisson("v", 2 * a + 5 * pt.exp(a - 3)),
            {"v.mu.factor_1": 2, "v.mu.factor_2": 5, "v.mu.subtrahend": 3},
        ),
        (lambda a: pm.Normal("v", s := 2 * a, s), {"v.mu.factor": 2}),
        (lambda a: pm.Beta("v", pt.sigmoid(a) * a, (1 - pt.sigmoid(a)) * a), {}),
        (lambda a: pm.Dirichlet("v", a * np.ones(3)), {}),
        (lambda a: pm.HalfNormal("v", a * np.full(3, 2.5)), {"v.sigma.factor": 2.5}),
        (lambda a: pm.HalfNormal("v", a * DOSE), {"v.sigma.factor[0]": 1, "v.sigma.factor[1]": 3}),
        (lambda a: pm.HalfNormal("v", a / pt.sqrt(30)), {"v.sigma.radicand": 30}),
        (lambda a: pm.HalfNormal("v", pt.sqrt(a**2 / (4 + a**2))), {"v.sigma.addend": 4}),
        (lambda a: pm.Dirichlet("v", 5 * a * pt.eye(2).sum(0)), {"v.a.factor": 5}),
        (
            lambda a: pm.HalfNormal("v", pt.switch(pm.Bernoulli("k", logit_p=a), 10, 0.5)),
            {"v.sigma.if_true": 10, "v.sigma.if_false": 0.5},
        ),
    ],
)
def test_a_number_in_arithmetic_is_named_by_its_role(build, expected):
    with pm.Model():
        build(pm.HalfFlat("a"))
        assert included() == expected
        assert not left_out()


def test_a_factor_and_an_exponent_have_their_exact_derivatives():
    """log(a) is standard normal, so that v = factor * a**exponent * |z| has a known mean."""

    def mean(factor=2.0, exponent=0.4):
        return factor * np.exp(exponent**2 / 2) * (2 / np.pi) ** 0.5

    with pm.Model():
        pm.HalfNormal("v", pm.Deterministic("s", 2 * pm.LogNormal("a") ** 0.4))
        log_a, z = np.random.default_rng(0).normal(size=(2, *SIZE))
        s = 2 * np.exp(0.4 * log_a)
        idata = posterior(a=np.exp(log_a), s=s, v=s * abs(z))
        sens = nef.sensitivity(idata)
        moved = nef.reweight(idata, {"v.sigma.factor": [1.7]})
    assert_derivative(sens, "v", "v.sigma.factor", slope(mean, 2.0), 0.05)
    assert_derivative(sens, "v", "v.sigma.exponent", slope(lambda e: mean(2, e), 0.4), 0.15)
    assert_derivative(sens, "s", "v.sigma.factor", np.exp(0.4**2 / 2), 0.05)
    assert abs(moved["estimate"]["v"].item() - mean(1.7)) < 4 * moved["mcse"]["v"].item()
    step = sens["hyperparameters"]["step"].sel(hyperparameter="v.sigma.factor")
    assert step == pytest.approx(2 / 2**0.5, rel=0.05)


def test_an_array_of_factors_and_a_branch_have_their_exact_derivatives():
    """The mean of a half-normal is √(2/π) times its scale."""
    with pm.Model():
        pm.HalfNormal("v", pm.Gamma("a", 20, 20) * DOSE)
        pm.HalfNormal("w", pt.switch(pm.Bernoulli("k", 0.25), 10, 0.5))
        rng = np.random.default_rng(0)
        a, k, z = (
            rng.gamma(20, 0.05, SIZE),
            rng.binomial(1, 0.25, SIZE),
            rng.normal(size=(*SIZE, 3)),
        )
        v, w = a[..., None] * DOSE * abs(z[..., :2]), np.where(k, 10, 0.5) * abs(z[..., 2])
        sens = nef.sensitivity(posterior(a=a, k=k, v=v, w=w))
    assert_derivative(sens, "v", "v.sigma.factor[1]", [0, (2 / np.pi) ** 0.5], 0.05)
    assert_derivative(sens, "w", "w.sigma.if_true", 0.25 * (2 / np.pi) ** 0.5, 0.05)
    step = sens["hyperparameters"]["step"].sel(hyperparameter="v.sigma.factor[1]")
    assert step == pytest.approx(3 / 2**0.5, rel=0.05)


class Marginalised(OpFromGraph, MeasurableOp):
    """Holds a variable and its children, as the result of `pymc_extras.marginalize` does."""

    marginalized_name = "z"


def marginalised(a):
    inputs = [a.type(), *(pytensor.shared(np.random.default_rng()).type() for _ in range(2))]
    z = pm.Bernoulli.dist(0.3, rng=inputs[1])
    outputs = [z, pm.Normal.dist(inputs[0] * z, 2, rng=inputs[2])]
    generators = [pytensor.shared(np.random.default_rng()) for _ in range(2)]
    pm.modelcontext(None).register_rv(Marginalised(inputs, outputs)(a, *generators)[1], "v")


def process(a):
    kernel = a**2 * pm.gp.cov.ExpQuad(1, ls=0.7)
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", DOSE[:, None], DOSE, a)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda a: pm.HalfNormal("v", a**3), {"v.sigma"}),
        (lambda a: pm.HalfNormal("v", pt.maximum(2 * a, 0.1)), {"v.sigma"}),
        (lambda a: pm.Poisson("v", sum(0.9 * a for _ in range(30))), {"v.mu"}),
        (lambda a: pm.Dirichlet("v", a * DOSE), {"v.a"}),
        (lambda a: pm.Poisson("v", a + a * DOSE), {"v.mu"}),
        (lambda a: pm.Bernoulli("v", pm.math.invprobit(a)), {"v.p"}),
        (lambda a: pm.CustomDist("v", a, dist=lambda a, size: pm.Normal.dist(a, 2)), {"v"}),
        (lambda a: pm.CustomDist("v", a, logp=lambda x, a: -abs(x - a) / 3), {"v"}),
        (lambda a: pm.Potential("penalty", -(a**2)), {"penalty"}),
        (lambda a: pm.Potential("penalty", -pm.Data("c", 3.0) * a**2), set()),
        (lambda a: pm.MvNormal("v", a, cov=np.eye(11)), {"v.cov"}),
        (lambda a: pm.Poisson("y", 5 + 10 * a, observed=[1, 2]), {"y.mu"}),
        (lambda a: pm.Normal("y", a * (DOSE - 2) / 3, a**-0.5, observed=[1, 2]), set()),
        (marginalised, {"z.p", "v.sigma"}),
        (process, {"y.cov"}),
    ],
)
def test_numbers_that_cannot_be_reached_are_listed(build, expected):
    with pm.Model():
        build(pm.HalfFlat("a"))
        assert set(left_out()) == expected
        assert set(included()) <= {"c"}


def test_a_model_with_nothing_to_vary_says_so():
    with pm.Model():
        pm.DiscreteUniform("u", 0, 2)
        assert "nothing to vary" in repr(nef.hyperparameters())
        with pytest.raises(ValueError, match=r"(?s)nothing to vary.*u\.upper"):
            nef.sensitivity(posterior(u=np.ones((1, 9))))


def test_what_describes_the_observations_is_not_offered():
    columns = {"exposure": [1, 2, 1], "counts": [4, 1, 2], "censored": [False, False, True]}
    with nef.mixture_model([1, 2, 9], nef.families.Exponential(), 2, 1.0, 3.0, **columns):
        pm.Binomial("hits", pm.Data("trials", [5.0, 6.0]), 0.5, observed=[1, 2])
        assert not left_out()


@pytest.mark.parametrize("name", ["1|g_sigma", "2_sigma", "C(g, Sum)", "x.1", "b[0]", "float64"])
def test_any_name_serves_for_a_variable_data_or_potential(name):
    """The precisions add up to 2, and each prior's mean has half of the weight in its variable."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal(name, 1, 1), 1, observed=3.0)
        with pm.Model(name):
            centre = pm.Data(name, 1.0)
            pm.Potential(f"{name} prior", -((pm.Normal("v", 3, 1) - centre) ** 2) / 2)
    draws = np.random.default_rng(0).normal(2, 0.5**0.5, (2, 2, 4000))
    idata = posterior(**{name: draws[0], f"{name}::v": draws[1]})
    for variable, number in ((name, f"{name}.mu"), (f"{name}::v", f"{name}::{name}")):
        slopes = nef.sensitivity(idata, model=model, hyperparameters=number)["derivative"]
        assert slopes[variable].item() == pytest.approx(0.5, abs=0.03)
        moved = nef.reweight(idata, {number: [1.2]}, model=model)["estimate"]
        assert moved[variable].item() == pytest.approx(2.1, abs=0.03)
