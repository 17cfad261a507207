"""Peak memory of `sensitivity` on a Zarr posterior that is opened with Dask.

The posterior is that of independent normal means, whose derivatives are known. Each analysis runs
in a fresh process, and its peak includes the imports. It needs twice the posterior's size on disk.
"""

import argparse
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import dask.array as da
import numpy as np
import pymc as pm
import xarray as xr

import pymc_nefsens as nef
from benchmarks.report import header, row, timed

CHAINS, CHUNK_VALUES = 4, 4_000_000
# One observation of 1 for each mean, under a standard normal prior.
MEAN, SD, BY_PRIOR_MEAN = 0.5, 0.5**0.5, 0.5


def write(path, draws, width):
    chunks = (1, max(1, CHUNK_VALUES // width), width)
    theta = da.random.default_rng(0).normal(MEAN, SD, (CHAINS, draws, width), chunks=chunks)
    posterior = xr.Dataset({"theta": (("chain", "draw", "unit"), theta)})
    posterior.to_zarr(path, group="posterior", consolidated=False)


def analyse(path, load):
    idata = xr.open_datatree(path, engine="zarr", chunks={}, consolidated=False)
    width = idata["posterior"].sizes["unit"]
    with pm.Model():
        pm.Normal("y", pm.Normal("theta", 0, 1, shape=width), 1, observed=np.ones(width))
        sens, seconds = timed(nef.sensitivity, idata.load() if load else idata)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return sens, seconds, peak * (1 if sys.platform == "darwin" else 1024)


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4.0)
    values = int(parser.parse_args().gigabytes * 1e9 / 8 / CHAINS)
    header(
        *("draws × parameters", "size (GB)", "time (s)", "peak memory (GB)"),
        *("intervals that hold the truth", "largest difference from memory"),
    )
    for draws, width, compare in (
        (10_000, 1000, True),
        (values // 1000, 1000, False),
        (1000, values // 1000, False),
    ):
        with tempfile.TemporaryDirectory() as path:
            in_fresh_process(write, path, draws, width)
            sens, seconds, peak = in_fresh_process(analyse, path, False)
            difference = "-"
            if compare:
                loaded = in_fresh_process(analyse, path, True)[0]
                groups = ("estimate", "derivative", "mcse", "standardized")
                gaps = [abs(sens[g]["theta"] - loaded[g]["theta"]).max().item() for g in groups]
                difference = f"{max(gaps):.0e}"
        found, mcse = (
            sens[g]["theta"].sel(hyperparameter="theta.mu") for g in ("derivative", "mcse")
        )
        covered = (abs(found - BY_PRIOR_MEAN) < 1.96 * mcse).mean().item()
        row(
            f"{CHAINS * draws:,} × {width:,}",
            *(f"{8e-9 * CHAINS * draws * width:.2f}", f"{seconds:.0f}", f"{peak / 1e9:.2f}"),
            *(f"{covered:.1%}", difference),
        )


if __name__ == "__main__":
    main()
