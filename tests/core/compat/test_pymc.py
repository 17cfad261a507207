"""The names and graph patterns that this package looks for still occur in PyMC's distributions."""

import ast
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import ancestors

import pymc_nefsens as nef
from pymc_nefsens.core.compat.pymc import arguments, shortcuts, signatures
from pymc_nefsens.core.compat.pymc.signatures import distribution_name, is_distribution, parameters
from pymc_nefsens.core.graph.distribution import Kind
from tests.analysis.hyperparameters.distribution_table import CHOL, OTHERS, UNIVARIATE

PACKAGE = Path(nef.__file__).parent
KEY = re.compile(r"[A-Z][A-Za-z0-9]+(\.\w+)?")


@pytest.fixture(scope="module")
def known():
    """The name of each distribution, and of each parameter both bare and as "Gamma.scale"."""
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        for i, case in enumerate(c for c in [*UNIVARIATE, *OTHERS] if not c.lost):
            case.build(f"v{i}", **case.numbers)
        pm.Flat("flat")
        pm.HalfFlat("half")
        pm.HyperGeometric("urn", 10, 4, 3)
        pm.Interpolated("curve", np.arange(3.0), np.ones(3))
        pm.MvNormal("imputed", 0, np.eye(2), observed=[1, np.nan])
    names = set()
    for node in {v.owner for v in ancestors(model.basic_RVs) if is_distribution(v)}:
        name = distribution_name(node.op)
        stems = [stem.partition("[")[0] for stem, _ in parameters(node.op, node.inputs).values()]
        names |= {name, *stems, *(f"{name}.{stem}" for stem in stems)}
    return names


def keys_in(path):
    """Return the strings like "Gamma" or "Gamma.scale" in a module's source and in its tables."""
    nodes = ast.walk(ast.parse(path.read_text()))
    strings = [node.value for node in nodes if isinstance(node, ast.Constant)]
    module = import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
    strings += [key for table in vars(module).values() if type(table) is dict for key in table]
    return {s for s in strings if isinstance(s, str) and KEY.fullmatch(s) and s not in vars(module)}


def test_each_distribution_that_the_package_names_exists(known):
    paths = [path for path in PACKAGE.rglob("*.py") if "distribution_name(" in path.read_text()]
    other_words = {"RV", "DimCensoredRV", *vars(import_module("builtins"))}
    other_words |= {name for name in signatures._CLASS_NAMES.values() if hasattr(pm, name)}
    unknown = {path.name: keys_in(path) - known - other_words for path in paths}
    assert not {name: keys for name, keys in unknown.items() if keys}, "PyMC has no such names."


def test_each_parameter_in_the_tables_exists(known):
    keys = {*signatures._KIND_OF, *arguments._ALTERNATIVES, *arguments._MATRIX_NAMES}
    assert not (unknown := keys - known), f"PyMC has renamed {unknown}."


def test_every_parameter_has_a_name(known):
    unnamed = {name for name in known if name.endswith(".params")}
    assert not unnamed, "The closures that PyMC registers for `logp` have changed."


def typed(distribution):
    return {a.name: a for a in arguments.arguments(distribution.owner, ())}


@pytest.mark.parametrize(
    ("distribution", "names"),
    [(distribution, names) for distribution, pairs in arguments._PAIRS.values() for names in pairs],
)
def test_each_pair_of_arguments_is_recovered(distribution, names):
    given = {name: pt.dscalar() for name in names}
    recovered = {name: a.given for name, a in typed(distribution.dist(**given)).items()}
    assert given.items() <= recovered.items(), "PyMC converts these arguments in a new way."


@pytest.mark.parametrize(
    ("distribution", "name", "others"),
    [
        (pm.Normal, "tau", {}),
        (pm.StudentT, "lam", {"nu": 3}),
        (pm.Gamma, "beta", {"alpha": 2}),
        (pm.Exponential, "lam", {}),
        (pm.Bernoulli, "logit_p", {}),
        (pm.Binomial, "logit_p", {"n": 3}),
        (pm.Categorical, "logit_p", {}),
        (pm.DiscreteUniform, "lower", {"upper": 9}),
        (pm.DiscreteUniform, "upper", {"lower": 0}),
        (pm.AsymmetricLaplace, "q", {"mu": 0, "b": 1}),
        (pm.ZeroInflatedPoisson, "psi", {"mu": 1}),
    ],
)
def test_each_alternative_argument_is_recovered(distribution, name, others):
    given = pt.dvector()
    argument = typed(distribution.dist(**{name: given}, **others)).get(name)
    assert argument and argument.given is given, "PyMC converts this argument in a new way."


@pytest.mark.parametrize("lower", [True, False])
def test_a_cholesky_factor_is_known_by_its_mark(lower):
    """Its value is unknown, so nothing else shows that it is triangular."""
    given = pt.dmatrix()
    argument = typed(pm.MvNormal.dist(np.zeros(2), chol=given, lower=lower)).get("chol")
    assert argument and argument.given is given, "PyMC marks Cholesky factors in a new way."
    assert argument.kind is (Kind.TRIANGULAR if lower else Kind.UPPER_TRIANGULAR)


def test_a_product_of_full_matrices_is_no_cholesky_factor():
    full = pt.constant(CHOL + 1)
    assert "cov" in typed(pm.MvNormal.dist(np.zeros(2), cov=full @ full.T))


@pytest.mark.parametrize(
    ("distribution", "x", "expected"),
    [
        (lambda a: pm.Beta.dist(a, 1), 0.2, np.log(0.2) + 1),
        (lambda b: pm.Beta.dist(1, b), 0.2, np.log(0.8) + 1),
    ],
)
def test_betas_shortcut_at_one_is_undone(distribution, x, expected):
    shape = pt.dscalar()
    logp = shortcuts.with_true_gradients(pm.logp(distribution(shape), np.float64(x)), ())
    score = pt.grad(logp, shape).eval({shape: 1}, mode="FAST_COMPILE")
    assert score == pytest.approx(expected), "PyMC's Beta has a new shortcut."


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_draw_with_an_infinite_score_is_noticed():
    alpha = pt.dscalar()
    logp = shortcuts.with_true_gradients(pm.logp(pm.Gamma.dist(alpha, 1), 0.0), ())
    assert not np.isfinite(logp.eval({alpha: 1}, mode="FAST_COMPILE")), "`logpow` has changed."
