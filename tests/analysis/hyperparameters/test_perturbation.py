import pymc as pm
import pytest

from pymc_nefsens.analysis.hyperparameters.selection import select_to_set


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"site": ["a", "b"]}) as model:
        pm.Normal("x", [1, 2], 3, dims="site")
        pm.Normal("v", 0, 2 * pm.Data("c", 1.0), dims="site")
    return model


def test_an_entry_is_named_by_its_label_or_its_position(model):
    assert select_to_set(model, ["x.mu[1]", "x.sigma[0]"]).present == {
        "x.mu[b]": 2,
        "x.sigma[a]": 3,
    }


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["x.mu"], r"unequal entries. Name the one to set, such as 'x.mu\[a\]'"),
        (["c[a]"], "cannot be set apart from the rest of 'c'"),
        (["x.sigma", "x.sigma[b]"], "sets the same number"),
    ],
)
def test_names_that_do_not_pick_one_number_each_are_refused(model, names, message):
    with pytest.raises(ValueError, match=message):
        select_to_set(model, names)
