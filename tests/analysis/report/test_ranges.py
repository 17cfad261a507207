from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nefsens as nef
from tests.analysis.exact_posteriors import autoregressive, posterior, scaled_fit, scaled_posterior
from tests.analysis.report.normal_mean import SIZE, NormalMean, OnGrid, largest_move

ABOUT_THE_THRESHOLD = pytest.approx(0.2, abs=0.035)


def assert_ends(row, move):
    """Where something moved, the exact move is the threshold. Elsewhere it is less."""
    for side in ("lower", "upper"):
        exact = move(row[side])
        assert exact == ABOUT_THE_THRESHOLD if row[f"{side}_moved"] else exact < 0.22, (side, exact)


@pytest.mark.parametrize(
    ("y", "scale", "verdict"), [(2, 1, "sensitive"), (2, 10, "robust"), (-3, 1e6, "robust")]
)
def test_ends_and_verdicts_of_a_normal_mean(y, scale, verdict):
    case = NormalMean(y, scale)
    idata, model = case.fit()
    table = nef.report(idata, model=model)
    assert_ends(table.loc["d.mu"], lambda mu: case.move(mu=mu))
    assert_ends(table.loc["d.sigma"], lambda sigma: case.move(sigma=sigma))
    assert table["lower_moved"].all() and table.loc["d.mu", "upper_moved"]
    assert table.loc["d.sigma", "upper_moved"] == (scale == 1)
    assert set(table["verdict"]) == {verdict} and set(table["quantity"]) == {"d"}


def test_the_threshold_sets_the_ends():
    case = NormalMean(2, 1)
    idata, model = case.fit()
    for threshold in (0.05, 0.6):
        row = nef.report(idata, model=model, threshold=threshold).loc["d.mu"]
        moves = [case.move(mu=row[side]) for side in ("lower", "upper")]
        np.testing.assert_allclose(moves, threshold, rtol=0.2)


def test_the_verdict_turns_where_the_priors_are_one_sd_apart():
    # The posterior mean moves by 1 / √(1 + scale²) of its sd for each prior sd: 0.2 at 4.9.
    for scale, verdict in ((3.5, "sensitive"), (7, "robust")):
        idata, model = NormalMean(0, scale).fit()
        row = nef.report(idata, model=model).loc["d.mu"]
        assert row["verdict"] == verdict
        assert row["upper_distance"] == pytest.approx(row["upper"] / scale, rel=0.03)


def test_a_component_that_matters_only_when_it_meets_the_data_is_found():
    grid = np.linspace(60, 80, 20_001)

    def exact(center):
        prior = np.logaddexp(stats.norm.logpdf(grid, center, 0.5), stats.norm.logpdf(grid, 0, 100))
        return OnGrid(grid, prior + stats.norm.logpdf(70, grid, 1))

    with pm.Model() as model:
        parts = [pm.Normal.dist(0, 0.5), pm.Normal.dist(0, 100)]
        pm.Normal("y", pm.Mixture("d", [0.5, 0.5], parts), 1, observed=70)
    name = "d.comp_dists[0].mu"
    row = nef.report(posterior(d=exact(0).rvs()), model=model, hyperparameters=name).loc[name]
    assert 60 < row["upper"] < 70 and largest_move(exact(0), exact(row["upper"])) < 0.25


def bounded(upper, log_likelihood, lower=0):
    grid = np.linspace(lower, upper, 200_001)
    return OnGrid(grid, log_likelihood(grid))


@pytest.mark.parametrize(("upper", "verdict"), [(4.0, "sensitive"), (1000.0, "robust")])
def test_a_bound_is_moved_both_ways(upper, verdict):
    def exact(bound):
        return bounded(min(bound, 20), lambda x: stats.norm.logpdf(3, x, 1))

    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("d", 0, upper), 1, observed=3)
    row = nef.report(posterior(d=exact(upper).rvs()), model=model).loc["d.upper"]
    assert_ends(row, lambda bound: largest_move(exact(upper), exact(bound)))
    assert row["verdict"] == verdict and row["lower_moved"]
    assert row["upper_moved"] == (verdict == "sensitive")


def test_a_bound_that_many_elements_share_is_moved_outward():
    y = np.array([0.5, 2.0, 3.0])

    def move(bound):
        likelihoods = [partial(stats.norm.logpdf, loc=center) for center in y]
        return max(largest_move(bounded(4, f), bounded(bound, f)) for f in likelihoods)

    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("d", 0, 4, shape=3), 1, observed=y)
    columns = [bounded(4, partial(stats.norm.logpdf, loc=c)).rvs(seed=i) for i, c in enumerate(y)]
    row = nef.report(posterior(d=np.stack(columns, -1)), model=model).loc["d.upper"]
    assert_ends(row, move)
    assert row["lower_moved"] and row["upper_moved"] and row["quantity"] == "d[2]"


def test_both_bounds_of_a_mean_with_unknown_sd():
    y = np.random.default_rng(0).normal(3, 1, 30)
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("d", -10, 10), pm.math.exp(pm.Flat("log_sd")), observed=y)
    marginal, rng = stats.t(29, y.mean(), stats.sem(y)), np.random.default_rng(1)
    d = marginal.rvs(SIZE, random_state=rng)
    log_sd = np.log(30 * (y.var() + (d - y.mean()) ** 2) / rng.chisquare(30, SIZE)) / 2
    table = nef.report(posterior(d=d, log_sd=log_sd), model=model, var_names="d")
    present = bounded(10, marginal.logpdf, lower=-10)
    assert_ends(
        table.loc["d.upper"],
        lambda b: largest_move(present, bounded(min(b, 10), marginal.logpdf, -10)),
    )
    assert_ends(
        table.loc["d.lower"],
        lambda b: largest_move(present, bounded(10, marginal.logpdf, max(b, -10))),
    )
    assert table.loc["d.upper", "lower_moved"] and table.loc["d.lower", "upper_moved"]
    assert set(table["verdict"]) == {"robust"}


def test_the_bound_of_a_discrete_prior_ends_at_whole_numbers():
    with pm.Model() as model:
        pm.Normal("y", pm.DiscreteUniform("k", 0, 10), 2, observed=9)
    mass = stats.norm.pdf(9, np.arange(11), 2)
    draws = np.random.default_rng(0).choice(11, SIZE, p=mass / mass.sum())
    row = nef.report(posterior(k=draws), model=model).loc["k.upper"]
    assert row[["lower", "upper", "lower_moved", "upper_moved"]].tolist() == [9, 10, True, False]


def test_a_distant_bound_of_a_discrete_prior_is_robust():
    with pm.Model() as model:
        pm.Binomial("y", pm.DiscreteUniform("n", 1, 500), 0.3, observed=30)
    mass = stats.binom.pmf(30, np.arange(501), 0.3)
    draws = np.random.default_rng(0).choice(501, SIZE, p=mass / mass.sum())
    row = nef.report(posterior(n=draws), model=model).loc["n.upper"]
    assert row["verdict"] == "robust" and 130 < row["lower"] < 160 and row["upper"] > 1000


def test_a_move_that_comes_and_goes_is_found():
    """The component's scale matters only while the data lie on its shoulder."""
    grid = np.linspace(0, 4, 20_001)

    def exact(scale):
        prior = 0.95 * stats.norm.pdf(grid, 0, scale) + 0.05 * stats.norm.pdf(grid, 0, 2)
        return OnGrid(grid, np.log(prior) + stats.norm.logpdf(2, grid, 0.2))

    with pm.Model() as model:
        pm.Normal("y", pm.NormalMixture("d", [0.95, 0.05], 0, [0.2, 2]), 0.2, observed=2)
    assert largest_move(exact(0.2), exact(0.6)) > 0.4 > 0.1 > largest_move(exact(0.2), exact(2))
    for seed in range(4):
        idata = posterior(d=exact(0.2).rvs((4, 1000), seed))
        row = nef.report(idata, model=model, hyperparameters="d.sigma[0]").iloc[0]
        assert 0.4 < row["upper"] < 0.52 and row["verdict"] != "robust"


def test_a_truncation_of_the_data_moves_both_ways():
    y, grid = np.array([0.5, 1, 2.0]), np.linspace(-6, 6, 20_001)

    def exact(lower):
        likelihood = stats.norm.logpdf(y[:, None], grid).sum(0) - 3 * stats.norm.logsf(lower, grid)
        return OnGrid(grid, stats.norm.logpdf(grid) + likelihood)

    with pm.Model() as model:
        pm.TruncatedNormal("y", pm.Normal("d", 0, 1), 1, lower=pm.Data("cut", 0.0), observed=y)
    row = nef.report(posterior(d=exact(0).rvs()), model=model, hyperparameters="cut").loc["cut"]
    assert_ends(row, lambda lower: largest_move(exact(0), exact(lower)))
    assert row["lower_moved"] and row["upper_moved"]


def test_the_weight_of_a_robust_mixture_prior():
    grid = np.linspace(-10, 10, 20_001)

    def exact(weight):
        prior = weight * stats.norm.pdf(grid, 0, 0.3) + (1 - weight) * stats.norm.pdf(grid, 0, 5)
        return OnGrid(grid, np.log(prior) + stats.norm.logpdf(2.5, grid))

    with pm.Model() as model:
        parts = pm.Normal.dist(0, [0.3, 5])
        pm.Normal("y", pm.Mixture("d", [0.95, 0.05], parts), 1, observed=2.5)
    row = nef.report(posterior(d=exact(0.95).rvs()), model=model, hyperparameters="d.w[0]").iloc[0]
    assert_ends(row, lambda weight: largest_move(exact(0.95), exact(weight)))
    assert row["lower_moved"] and row["upper_moved"] and row["upper"] < 1


def test_a_rate_that_must_grow_thousands_of_times_is_robust():
    """Gamma(0.001, 0.001) overlaps almost wholly with a gamma of any other rate."""
    y = np.random.default_rng(0).normal(0, 5, 50)
    with pm.Model() as model:
        pm.Normal("y", 0, tau=pm.Gamma("precision", 0.001, 0.001), observed=y)

    def exact(rate):
        return stats.gamma(25.001, scale=1 / (rate + y @ y / 2))

    idata = posterior(precision=exact(0.001).rvs(SIZE, random_state=0))
    row = nef.report(idata, model=model).loc["precision.beta"]
    assert_ends(row, lambda rate: largest_move(exact(0.001), exact(rate)))
    assert row["upper_moved"] and row["verdict"] == "robust"


def test_a_refit_that_cannot_start_ends_the_search(monkeypatch):
    def fail(**_):
        raise RuntimeError("All initialization points failed")

    monkeypatch.setattr("pymc_nefsens.sampling.sample.sample", fail)
    with pm.Model() as model:
        pm.Normal("y", pm.DiscreteUniform("k", 0, 1000), 1000, observed=0)
    mass = stats.norm.pdf(0, np.arange(1001), 1000)
    idata = posterior(k=np.random.default_rng(0).choice(1001, SIZE, p=mass / mass.sum()))
    row = nef.report(idata, model=model, refit=True, hyperparameters="k.upper").iloc[0]
    assert row["upper"] == 1000 and row["lower_moved"] and row["method"] == "reweighting"


def test_a_mode_beyond_a_bound_is_not_passed_over():
    """No draw comes near the bound, but the likelihood has a mirror image beyond it."""
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("d", -1, 10) ** 2, 1, observed=9)
    draws = bounded(10, lambda x: stats.norm.logpdf(9, x**2, 1), lower=-1).rvs()
    row = nef.report(posterior(d=draws), model=model, hyperparameters="d.lower").loc["d.lower"]
    assert row["lower"] > -2.8 and not row["lower_moved"]
    assert row["verdict"] == "undecided" and "beyond the present bound" in row["reason"]


def test_a_bound_without_a_likelihood_is_left_open():
    draws = posterior(d=stats.norm(3, 0.1).rvs(SIZE, random_state=0))
    table = nef.report(draws, priors={"d": pm.Uniform.dist(1, 10)}, refit=True)
    assert "refits" not in table.attrs["text"]
    assert table.loc["d.upper", "upper"] == 10 and table.loc["d.upper", "verdict"] == "undecided"
    assert "refit=True" not in table.loc["d.upper", "reason"]


def test_the_weight_of_a_potential():
    with pm.Model() as model:
        d = pm.Flat("d")
        pm.Potential("penalty", -(d**2) / 2)
        pm.Normal("y", d, 1, observed=2)
    case = NormalMean(2, 1)
    row = nef.report(case.fit()[0], model=model).loc["penalty.weight"]
    assert_ends(row, lambda weight: case.move(sigma=weight**-0.5))
    assert row["verdict"] == "sensitive" and row["lower_moved"] and row["upper_moved"]


def test_a_number_with_no_prior_needs_a_step_for_a_verdict():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d", 0, 1) + pm.Data("bias", 0.0), 1, observed=2)
    idata = NormalMean(2, 1).fit()[0]
    verdicts = [
        nef.report(idata, model=model, steps=steps).loc["bias", "verdict"]
        for steps in (None, {"bias": 1}, {"bias": 0.1})
    ]
    assert verdicts == ["undecided", "sensitive", "robust"]


def test_a_scale_that_enters_a_deterministic():
    idata, model = scaled_fit(SIZE)
    row = nef.report(idata, model=model, var_names="theta", hyperparameters="scale").loc["scale"]
    assert_ends(row, lambda scale: largest_move(scaled_posterior(), scaled_posterior(scale)))
    assert row["lower_moved"] and row["upper_moved"]


def test_a_probability_moves_on_the_probit_scale():
    case = NormalMean(2, 1)
    idata, model = case.fit()
    positive = {"positive": lambda draws: draws["d"] > 0}
    row = nef.report(idata, model=model, var_names=[], quantities=positive).loc["d.mu"]
    assert_ends(row, lambda mu: abs(mu) / 2 / case.posterior().std())
    assert row["quantity"] == "positive"


def test_noise_among_many_quantities_ends_no_range():
    case, count = NormalMean(2, 1), 1000
    idata, model = case.fit((4, 1000))
    with model:
        pm.Normal("idle", shape=count)
    idle = np.random.default_rng(1).normal(size=(4, 1000, count))
    idata = posterior(d=idata["posterior"]["d"].values, idle=idle)
    row = nef.report(idata, model=model, hyperparameters="d.mu").loc["d.mu"]
    assert row["quantity"] == "d"
    np.testing.assert_allclose([case.move(mu=row[s]) for s in ("lower", "upper")], 0.2, atol=0.06)
    # Without d, nothing really moves, however far the search goes.
    row = nef.report(idata, model=model, var_names="idle", hyperparameters="d.mu").loc["d.mu"]
    assert not (row["lower_moved"] or row["upper_moved"])


def test_many_elements_that_move_alike_do_not_end_the_range_early():
    case, ends = NormalMean(0, 4), []
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d", 0, 4, shape=50), 1, observed=np.zeros(50))
    for seed in range(3):
        idata = posterior(d=case.posterior().rvs((4, 1000, 50), random_state=seed))
        row = nef.report(idata, model=model, hyperparameters="d.mu").iloc[0]
        ends += [row["lower"], row["upper"]]
    np.testing.assert_allclose([case.move(mu=end) for end in ends], 0.2, atol=0.05)


def test_moment_matching_reaches_a_scale_that_many_elements_share():
    """Plain weights fail long before the one element that is watched has moved."""
    y = np.append(4.0, np.random.default_rng(0).normal(0, 3, 149))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 0, 3, shape=150), 1, observed=y)
    draws = np.random.default_rng(1).normal(0.9 * y, 0.9**0.5, (4, 2000, 150))
    first = {"first": lambda posterior: posterior["b"][..., 0]}
    options = {"var_names": [], "quantities": first, "hyperparameters": "b.sigma"}
    row = nef.report(posterior(b=draws), model=model, **options).loc["b.sigma"]
    assert row["method"] == "moment matching" and row["lower_moved"] and row["upper_moved"]
    assert_ends(row, lambda sigma: NormalMean(4, 3).move(sigma=sigma))


def test_a_region_that_a_vague_gamma_opens_is_not_claimed():
    """As its rate falls, most of the posterior goes to a precision that no draw has."""
    effects, errors = np.array([0.1, 0.9, -0.4, 0.5]), np.full(4, 0.4)
    grid = np.linspace(-8, 40, 100_001)

    def exact(rate):
        """The posterior of tau, from a grid of the log precision."""
        sd = np.sqrt(np.exp(-grid)[:, None] + errors**2)
        logs = 0.001 * grid - rate * np.exp(grid) + stats.norm.logpdf(effects, 0, sd).sum(1)
        return OnGrid(np.exp(-grid / 2)[::-1], (logs + grid / 2)[::-1])

    with pm.Model() as model:
        tau = pm.Deterministic("tau", pm.Gamma("precision", 0.001, 0.001) ** -0.5)
        pm.Normal("y", 0, pt.sqrt(tau**2 + errors**2), observed=effects)
    draws = exact(0.001).rvs((4, 1000))
    idata = posterior(tau=draws, precision=draws**-2)
    row = nef.report(idata, model=model, var_names="tau").loc["precision.beta"]
    assert largest_move(exact(0.001), exact(1e-8)) > 0.4
    assert row["lower"] < 0.0005 and largest_move(exact(0.001), exact(row["lower"])) < 0.25
    assert row["verdict"] != "robust"


def test_a_quantity_with_no_mean_is_watched_by_its_interval():
    with pm.Model() as model:
        pm.Cauchy("idle", 0, 1)
        pm.Normal("y", pm.Normal("d", 0, 1), 1, observed=2)
    draws = NormalMean(2, 1).fit()[0]["posterior"]["d"].values
    idata = posterior(d=draws, idle=stats.cauchy.rvs(size=SIZE, random_state=1))
    table = nef.report(idata, model=model)
    assert table.loc["d.mu", "quantity"] == "d" and table.loc["idle.beta", "figure"] != "mean"
    # The spread is the interval over 3.92, so its end moves by 0.2 when the scale does by a tenth.
    assert table.loc["idle.beta", "upper"] == pytest.approx(1.1, abs=0.04)
    assert "left out the mean of idle" in table.attrs["text"] and "over 3.92" in table.attrs["text"]


def test_poor_mixing_elsewhere_spoils_robust_but_not_sensitive():
    with pm.Model() as model:
        pm.Normal("slow", 0, 1)
        pm.Normal("y", pm.Normal("d", 0, 1), 1, observed=2)
        pm.Normal("x", pm.Normal("e", 0, 100), 1, observed=0)
    rng, size = np.random.default_rng(0), (4, 2000)
    draws = {"d": rng.normal(1, 0.5**0.5, size), "e": rng.normal(0, 1, size)}
    idata = posterior(**draws, slow=autoregressive(rng, 0.97, size))
    table = nef.report(idata, model=model)
    assert table.loc["d.mu", "verdict"] == "sensitive"
    assert table.loc["e.mu", "verdict"] == "unreliable" and "slow" in table.loc["e.mu", "reason"]
    assert nef.report(idata, model=model, var_names="e").loc["e.mu", "verdict"] == "robust"


def test_draws_of_another_model_get_no_range():
    idata, model = NormalMean(2, 1).fit()[0], NormalMean(2, 10).fit()[1]
    with pytest.warns(nef.MismatchWarning):
        table = nef.report(idata, model=model)
    assert set(table["verdict"]) == {"unreliable"}
    assert table[["lower", "upper", "conflict"]].isna().all(axis=None)
    assert "no statement" in table.attrs["text"]


def test_refits_go_where_draws_cannot_be_moved():
    """Relabelled draws are not moment matched, and a smaller m opens an empty component."""
    minutes = nef.datasets.insulating_fluid()["minutes"]

    def fit(m, draws):
        model = nef.mixture_model(minutes, nef.families.Exponential(), k=2, m=m, mu0=1.0)
        return nef.sample(draws, model=model, random_seed=1, progressbar=False), model

    def report(**options):
        table = nef.report(idata, model=model, var_names="w", hyperparameters="mu.m", **options)
        return table.loc["mu.m"]

    idata, model = fit(0.05, 2500)
    without, refitted = report(), report(refit=True, random_seed=1, sample_kwargs={"draws": 20_000})
    assert without["verdict"] == "undecided" and "refit=True" in without["reason"]
    assert refitted["method"] == "refits" and refitted["lower"] < without["lower"]
    old, new = (fit(m, 50_000)[0]["posterior"]["w"][..., 0] for m in (0.05, refitted["lower"]))
    move = np.abs(np.subtract(*(np.quantile(w, [0.025, 0.975]) for w in (old, new)))).max()
    assert refitted["lower_moved"] and move / old.std() == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0}, "threshold"),
        ({"hyperparameters": "d.tau"}, "d.tau"),
        ({"var_names": [], "quantities": {"one": lambda p: p["d"] * 0 + 1}}, "constant"),
        ({"sample_kwargs": {"random_seed": 1}}, "random_seed"),
    ],
)
def test_bad_input_is_named(options, message):
    idata, model = NormalMean(2, 1).fit((4, 500))
    with pytest.raises(ValueError, match=message):
        nef.report(idata, model=model, **options)
