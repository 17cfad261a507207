"""What this package takes from Bambi beyond its documented interface.

Bambi is optional. Whoever holds one of its objects has imported it already.
"""

import sys
from copy import copy, deepcopy
from typing import Any

import numpy as np
import pymc as pm


def is_bambi_model(value: Any) -> bool:
    """Tell whether a value is a `bambi.Model`."""
    return isinstance(value, getattr(sys.modules.get("bambi"), "Model", ()))


def is_bambi_prior(value: Any) -> bool:
    """Tell whether a value is a `bambi.Prior`."""
    return isinstance(value, getattr(sys.modules.get("bambi"), "Prior", ()))


def distribution_of(prior: Any) -> Any:
    """Return the PyMC class, or the function, that Bambi calls for a prior."""
    from bambi.backend.utils import get_distribution_from_prior

    return get_distribution_from_prior(prior)


def built_copy(model: Any) -> Any:
    """Return a built copy of a model, which shares its data."""
    model = copy(model)
    # Building writes to the terms and to their priors.
    model._components = {name: copy(part) for name, part in model.parameters.items()}
    for part in model.conditional_parameters.values():
        part.terms = {name: copy(term) for name, term in part.terms.items()}
        for term in part.common_terms.values():
            term.prior = deepcopy(term.prior)
    with pm.Model(model=None):  # Otherwise the variables would join any enclosing model.
        model.build()
    return model


def predictor_means(model: Any) -> dict[str, dict[str, np.ndarray]]:
    """Return the mean predictor of each coefficient, by centred intercept of a built model."""
    means = {}
    for built in model.backend.distributional_components.values():
        if built.design_matrix_without_intercept is not None:
            terms = built.component.common_terms.values()
            means[_name(built.component.intercept_term)] = {
                # A term with coordinates has a column for each. Any other has a single one.
                _name(term): np.mean(term.data, 0, float).reshape(-1 if term.coords else ())
                for term in terms
            }
    return means


def response_parameters(model: Any) -> list[str]:
    """Return the Deterministics, such as `mu`, that hold a parameter of each observation."""
    return [_name(part) for part in model.conditional_parameters.values()]


def _name(term: Any) -> str:
    return term.alias or term.name
