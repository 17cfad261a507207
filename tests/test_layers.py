"""What the package may import from other libraries. `lint-imports` checks its own layers."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "pymc_nefsens"

#: The modules, all in their libraries' API references, that may be imported outside `core.compat`.
DOCUMENTED = """
    arviz_base arviz_base.labels arviz_plots arviz_stats bambi bokeh.models cloudpickle dask.base
    lazy_loader matplotlib numba numba.extending numba.types numpy numpy.polynomial numpy.random
    numpy.typing pandas pymc pymc.distributions pymc.distributions.shape_utils
    pymc.distributions.transforms pymc.pytensorf pytensor pytensor.compile pytensor.gradient
    pytensor.graph pytensor.graph.traversal pytensor.scalar pytensor.tensor pytensor.tensor.random
    pytensor.xtensor scipy scipy.optimize scipy.spatial.distance scipy.special threadpoolctl xarray
"""
#: The underscore of these only keeps them apart from the fields of a named tuple.
TUPLE_METHODS = {"_replace", "_asdict", "_fields", "_make"}

REGRESSION = """
import sys
import numpy as np, pymc as pm, xarray as xr, pymc_nefsens as nef

x = np.linspace(-1, 1, 8)
with pm.Model():
    pm.Normal("y", pm.Normal("b", 0, 1) * x, 1, observed=x)
    precision = 1 + x @ x
    b = np.random.default_rng(0).normal(x @ x / precision, precision**-0.5, (4, 500))
    posterior = xr.Dataset({"b": (("chain", "draw"), b)}, {"chain": range(4), "draw": range(500)})
    idata = xr.DataTree.from_dict({"posterior": posterior})
    nef.summary(nef.sensitivity(idata))
    nef.reweight(idata, {"b.sigma": [1.1]})
print(*sys.modules)
"""


def nodes(with_compat):
    for path in PACKAGE.rglob("*.py"):
        if with_compat or not path.is_relative_to(PACKAGE / "core" / "compat"):
            for node in ast.walk(ast.parse(path.read_text())):
                yield path, node


def third_party_imports(with_compat):
    """Yield each importing file, with the module that it imports and the names that it takes."""
    for path, node in nodes(with_compat):
        if isinstance(node, ast.Import):
            imports = [(alias.name, []) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imports = [(node.module, [alias.name for alias in node.names])]
        else:
            continue
        for module, names in imports:
            if module.partition(".")[0] not in {PACKAGE.name, *sys.stdlib_module_names}:
                yield path, module, names


def test_only_compat_imports_the_internals_of_other_libraries():
    internals = [
        f"{path}: {module} {names}"
        for path, module, names in third_party_imports(with_compat=False)
        if module not in DOCUMENTED.split() or any(name.startswith("_") for name in names)
    ]
    assert not internals


def test_only_compat_uses_the_private_attributes_of_other_libraries():
    ours, used = set(TUPLE_METHODS), set()
    for path, node in nodes(with_compat=False):
        if isinstance(node, ast.FunctionDef):
            ours.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            ours.add(node.id)
        elif isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
            used.add((path, node.attr))
            if isinstance(node.ctx, ast.Store):
                ours.add(node.attr)
    assert not {(path, name) for path, name in used if name not in ours}


def test_every_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = [*project["dependencies"], *extras["bambi"], *extras["dask"], *extras["plots"]]
    declared = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in requirements}
    imported = {module.partition(".")[0] for _, module, _ in third_party_imports(with_compat=True)}
    assert not imported - declared


def test_a_regression_loads_no_code_for_mixtures():
    command = sys.executable, "-c", REGRESSION
    loaded = subprocess.check_output(command, cwd=ROOT, text=True).split()
    layers = "sampling", "mixtures.relabel", "families", "distributions", "numerics"
    assert "pymc_nefsens.analysis" in loaded and "bambi" not in loaded
    assert not {f"pymc_nefsens.{layer}" for layer in layers}.intersection(loaded)
