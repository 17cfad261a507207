"""The namespace that evaluates a formula on numbers inside Numba."""
# ruff: noqa: F401

from math import exp, log, log1p, sqrt, tanh
from math import lgamma as gammaln

from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address, register_jitable
from numpy import arctan, maximum
from scipy.special import cython_special


def _from_scipy(name: str, arity: int) -> types.ExternalFunction:
    """Link to one of SciPy's C functions by name, since Numba cannot cache a bare address."""
    declaration = f'"double ({"double, " * arity}int '
    exported = next(
        key
        for key, capsule in cython_special.__pyx_capi__.items()
        if key.lstrip("_").removeprefix("pyx_fuse_").lstrip("0123456789") == name
        and declaration in repr(capsule)
    )
    symbol = f"pymc_nefsens_{name}"
    binding.add_symbol(symbol, get_cython_function_address(cython_special.__name__, exported))
    return types.ExternalFunction(symbol, types.float64(*[types.float64] * arity, types.intc))


_betainc, _erfcx = _from_scipy("betainc", 3), _from_scipy("erfcx", 1)
_gammainc, _gammaincc = _from_scipy("gammainc", 2), _from_scipy("gammaincc", 2)
betainc = register_jitable(lambda a, b, x: _betainc(a, b, x, 0))
erfcx = register_jitable(lambda x: _erfcx(x, 0))
gammainc = register_jitable(lambda a, x: _gammainc(a, x, 0))
gammaincc = register_jitable(lambda a, x: _gammaincc(a, x, 0))
softplus = register_jitable(lambda x: max(x, 0.0) + log1p(exp(-abs(x))))
where = register_jitable(lambda condition, a, b: a if condition else b)
draw_each = register_jitable(lambda draw, rng, a, b: draw(rng, a, b))
