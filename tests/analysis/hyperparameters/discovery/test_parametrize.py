"""A graph that PyMC or PyTensor rejects leaves a number out. A fault in this package is raised."""

import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py

import pymc_nefsens as nef
from pymc_nefsens.analysis.hyperparameters.discovery import edges, parametrize
from pymc_nefsens.analysis.hyperparameters.selection import select_to_set
from pymc_nefsens.core.graph import copying, factors


@wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
def black_box(x):
    return x


def without_gradient(c):
    pm.Normal("v", black_box(c), 2)


def without_density(c):
    pm.CustomDist("v", c, random=lambda c, rng, size: rng.normal(c, size=size))


def with_noise(c):
    pm.Potential("v", c * pm.Normal.dist())


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (without_gradient, "PyTensor cannot differentiate the density of v with respect to it: "),
        (without_density, "It cannot be varied in v: "),
        (with_noise, "It cannot be varied in v: it holds a random variable"),
    ],
)
def test_an_unsupported_graph_leaves_out_only_its_own_numbers(build, reason):
    with pm.Model():
        build(pm.Data("c", 1.0))
        pm.HalfNormal("other", 2)
        table = nef.hyperparameters()
    assert table.loc["c", "reason"].startswith(reason)
    assert not table.loc["c", "included"]
    assert table.loc["other.sigma", "included"]


@pytest.mark.parametrize("error", [TypeError, IndexError, ValueError])
@pytest.mark.parametrize(
    ("module", "name"),
    [(parametrize, "with_true_gradients"), (edges, "_boundary"), (edges, "has_moving_edge")],
)
def test_a_fault_in_discovery_is_raised(monkeypatch, module, name, error):
    def fail(*args):
        raise error("injected")

    monkeypatch.setattr(module, name, fail)
    with pm.Model():
        pm.Uniform("v", 1, 2)
        with pytest.raises(error, match="injected"):
            nef.hyperparameters()


@pytest.mark.parametrize(
    ("module", "name"), [(copying, "_broadcast_like"), (factors, "substitute")]
)
def test_a_fault_in_copying_a_graph_is_raised(monkeypatch, module, name):
    monkeypatch.setattr(module, name, None)
    with pm.Model():
        pm.Normal("v", 1, 2)
        with pytest.raises(TypeError, match="not callable"):
            nef.hyperparameters()


def test_data_that_pytensor_takes_only_as_an_index_cannot_be_set():
    with pm.Model() as model:
        pm.Normal("v", pm.Normal("x", shape=2)[pm.Data("i", [0, 1])])
    with pytest.raises(ValueError, match="It cannot be varied in v"):
        select_to_set(model, ["i[0]"])
