"""The main job as a fresh process, beside nutpie and power-scaling to the same ESS."""

import os
import subprocess
import sys
import tempfile

import pymc_nefsens as nef
from benchmarks.peers import least_ess, plain_model
from benchmarks.report import header, quiet, row, timed
from benchmarks.workloads import workloads

PEER = """
import arviz as az, pymc as pm
with pm.Model():
    w, mu = pm.Dirichlet("w", [1.0, 1.0]), pm.InverseGamma("mu", 1.05, 0.05, shape=2)
    pm.Mixture("x", w, pm.Exponential.dist(scale=mu), observed={x})
    idata = pm.sample({draws}, chains=4, cores=2, random_seed=1, progressbar=False)
    pm.stats.compute_log_prior(idata, progressbar=False)
print(az.psense(idata))
"""


def first_and_later(*arguments):
    """Time a run with empty compilation caches, and the best of three more."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        options = {"env": os.environ | caches, "check": True, "capture_output": True}
        first, *later = (
            timed(subprocess.run, [sys.executable, *arguments], **options)[1] for _ in range(4)
        )
    return first, min(later)


def main():
    import pymc as pm

    quiet()
    fluid = next(iter(workloads().values()))
    options = {"chains": 4, "random_seed": 1, "progressbar": False}
    own_ess, peer_ess = (
        least_ess(idata["posterior"]["w"].values, idata["posterior"]["mu"].values)
        for idata in (
            nef.sample(37_500, model=nef.mixture_model(**fluid), **options),
            pm.sample(37_500, model=plain_model(**fluid), **options),
        )
    )
    draws = round(37_500 * own_ess / peer_ess)
    own = first_and_later("-m", "pymc_nefsens")
    peer = first_and_later("-c", PEER.format(x=list(fluid["x"]), draws=draws))
    header("run", "`python -m pymc_nefsens`", f"peer, 4 × {draws:,} draws", "ratio")
    for name, ours, theirs in zip(("first", "later"), own, peer, strict=True):
        row(name, f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}")


if __name__ == "__main__":
    main()
