"""The hyperparameters of a model, listed before any sampling."""

import numpy as np
import pandas as pd

from pymc_nefsens.analysis.display import AnnotatedFrame
from pymc_nefsens.analysis.hyperparameters.naming import Catalog
from pymc_nefsens.core.adapters.fit import ModelLike, read_model
from pymc_nefsens.core.adapters.priors import Priors


def hyperparameters(
    model: ModelLike | None = None, *, priors: Priors | None = None, elementwise: bool = False
) -> pd.DataFrame:
    """List the numbers in a model that `sensitivity` varies, and those that it leaves out.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        Defaults to the enclosing ``with pm.Model()``.
    priors : dict, optional
        In place of `model`, as for `sensitivity`. Each variable has the shape of its distribution.
    elementwise : bool, default False
        List the parts that ``sensitivity(elementwise=True)`` gives.

    Returns
    -------
    DataFrame
        Indexed by ``hyperparameter``, with its ``value``, whether it is ``included`` by default,
        and the ``reason`` if it is not. What is left out has a value only if it is one number.

    Examples
    --------
    >>> import pymc as pm, pymc_nefsens as nef
    >>> with pm.Model() as model:
    ...     rate = pm.Gamma("rate", alpha=2, beta=0.5)
    ...     effect = pm.Normal("effect", [0, 1], 10)
    >>> nef.hyperparameters(model).index.tolist()
    ['rate.alpha', 'rate.beta', 'effect.mu[0]', 'effect.mu[1]', 'effect.sigma']
    """
    catalog = Catalog(read_model(model, priors))
    entries, left_out = catalog.defaults(elementwise)
    values = {
        h.name: v.flat[0] for h, v in catalog.typed.items() if v.size and catalog.has_one_entry(h)
    }
    rows = [(entry.name, entry.value, True, "") for entry in entries]
    rows += [(name, values.get(name, np.nan), False, reason) for name, reason in left_out.items()]
    table = pd.DataFrame(rows, columns=["hyperparameter", "value", "included", "reason"])
    result = AnnotatedFrame(
        table.astype({"value": float, "included": bool}).set_index("hyperparameter")
    )
    result.attrs["notes"] = [] if entries else ["The model has nothing to vary."]
    return result
