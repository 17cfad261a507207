import numpy as np
import pytest

from pymc_nefsens.analysis.estimators.reweighting.search import Probe, search, walk


def test_the_search_closes_in_on_its_limit_whatever_the_strides():
    def probe(value):
        return Probe(value - 0.95, 0.001, 1000) if 0 < value < 1 else Probe(reason="outside")

    for scale in np.linspace(0.1, 3, 100):
        below, above = search(probe, 0.3, scale)
        assert below.end < 1e-6
        assert above.end == pytest.approx(0.95)


def test_a_coarse_walk_stops_near_the_limit_after_few_probes():
    tried = set()

    def probe(value):
        tried.add(value)
        return Probe(1.0, ess=1.0) if value > 0 else Probe(reason="outside", is_valid=False)

    assert 0 < walk(probe, 0.001, -0.1, -0.1, 0.1, coarse=True).end < 0.0001
    assert len(tried) < 15
