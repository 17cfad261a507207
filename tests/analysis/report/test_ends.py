"""The search, with trials that follow a formula."""

from types import SimpleNamespace

import numpy as np
import pytest

from pymc_nefsens.analysis.report.axis import Axis
from pymc_nefsens.analysis.report.ends import find_end
from pymc_nefsens.analysis.report.ranges import Range
from pymc_nefsens.analysis.report.trials import Trial

LINE = Axis(0.0, "linear")


def search(progress, axis=LINE, checks_pass_to=np.inf, refit=False):
    """Return the upper end, and the values at which every check was made and passed."""
    checked = []

    def method(is_checked, limit=np.inf):
        def attempt(setting):
            if (x := setting["x"]) > limit:
                return Trial(reason="the weights fail")
            checked.extend([x] * is_checked)
            share = progress(x)
            moving = np.flatnonzero([share > 0.1])
            return Trial(
                np.array([share]),
                moving,
                real_progress=share * moving.size,
                change=share,
                is_checked=is_checked,
            )

        return attempt

    trials = SimpleNamespace(
        precision=np.ones(1),
        glance=method(False),
        reweight=method(True, checks_pass_to),
        sample_again=method(True),
        refit=refit,
        sampler=SimpleNamespace(matching_reason="not here"),
    )
    return find_end(trials, "x", axis, 1, is_near=lambda x: x < 100), checked


@pytest.mark.parametrize("power", [0.5, 1, 2, 8])
@pytest.mark.parametrize("crossing", [0.01, 2.2, 700, 3e6])
def test_the_end_is_a_checked_value_at_the_crossing(power, crossing):
    end, checked = search(lambda x: (x / crossing) ** power)
    assert (end.value / crossing) ** power == pytest.approx(1, abs=0.03)
    assert end.figure == 0 and end.value in checked


@pytest.mark.parametrize("limit", [0.3, 1.7, 40])
def test_no_value_past_a_failed_check_is_claimed(limit):
    end, checked = search(lambda x: x / 500, checks_pass_to=limit)
    assert limit / 2 < end.value <= limit and end.value in checked
    assert end.figure is None and end.reason == "the weights fail"


def test_refits_go_on_where_weights_stop_just_short():
    end, _ = search(lambda x: 0.86 * x, checks_pass_to=1, refit=True)
    assert end.method == "refits" and end.value > 1 and 0.86 * end.value < 1.15


def test_running_out_of_refits_among_near_priors_is_not_robust():
    axis = Axis(1.0, "log", landmarks=[1.5, 3, 6])
    end, _ = search(lambda x: 0.01, axis, checks_pass_to=1.1, refit=True)
    verdict, reason = Range((end, end), (0.4, 0.4)).judge()
    assert end.value < 100 and verdict == "undecided" and "limit on refits" in reason
