"""A million observations with k = 5, beside nutpie on 20,000."""

import resource

import pymc_nefsens as nef
from benchmarks.peers import least_ess, nutpie_rate
from benchmarks.report import header, quiet, row, timed
from benchmarks.workloads import simulated

WANTED = 4000
W, MU = [0.1, 0.2, 0.35, 0.25, 0.1], [-7.0, -3.0, 0.0, 2.5, 7.0]


def five_normals(n):
    return simulated(nef.families.Normal(1), W, MU, n, 0.01, 0)


def fit(arguments):
    return nef.sample(model=nef.mixture_model(**arguments), random_seed=1, progressbar=False)


def main():
    quiet()
    fit(five_normals(1000))
    idata, seconds = timed(fit, five_normals(1_000_000))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    ess = least_ess(idata["posterior"]["w"].values, idata["posterior"]["mu"].values)
    peer = WANTED / nutpie_rate(five_normals(20_000), {"w": W, "mu": MU})
    header("sampler", "observations", "effective draws", "time", "peak memory")
    row("`nef.sample`", "1,000,000", f"{ess:,.0f}", f"{seconds:.1f} s", f"{peak:,.0f} MB")
    row("nutpie", "20,000", f"{WANTED:,}", f"{peer:.1f} s", "")


if __name__ == "__main__":
    main()
