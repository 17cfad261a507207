import numpy as np
import pymc as pm

import pymc_nefsens as nef
from pymc_nefsens.analysis.hyperparameters.selection import select_to_set
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.api.refits import Refitter
from tests.analysis.exact_posteriors import posterior


def refitter(idata, model, name, seed):
    quantities = Quantities(prepare(idata, model), "mu")
    return Refitter(quantities, select_to_set(model, [name]), seed, None, {"draws": 200})


def test_a_refit_depends_only_on_the_seed_and_its_setting():
    model = nef.mixture_model([1, 2, 2, 3, 14, 17, 20], nef.families.Poisson(), 2, 1.0, 6.0)
    idata, rng = nef.sample(200, model=model, progressbar=False), np.random.default_rng(1)
    settings = [{"mu.mu0": 60.0}, {"mu.mu0": 90.0}]
    together = list(refitter(idata, model, "mu.mu0", rng).refit(settings))
    again = refitter(idata, model, "mu.mu0", rng)
    for i in (1, 0, 1):
        [alone] = again.refit([settings[i]])
        assert alone.names == ["mu"]
        assert alone.draws.posterior.equals(together[i].draws.posterior)
    [other] = refitter(idata, model, "mu.mu0", 2).refit(settings[:1])
    assert not other.draws.posterior.equals(together[0].draws.posterior)


def test_a_model_without_data_is_not_refitted():
    with pm.Model() as model:
        pm.Normal("mu")
    idata = posterior(mu=np.random.default_rng(0).normal(size=(2, 50)))
    [reason] = refitter(idata, model, "mu.mu", 1).refit([{"mu.mu": 9.0}])
    assert "no data" in reason
