"""Drawing from a conjugate mixture's posterior: tune, run, and check the compression."""

from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from pymc_nefsens.sampling.evaluation import as_points
from pymc_nefsens.sampling.posterior import Posterior, U
from pymc_nefsens.sampling.running import Job, run_elsewhere, run_here, spawn
from pymc_nefsens.sampling.tuning import Tuner

_blas = cache(ThreadpoolController)


def draw_posterior(
    posterior: Posterior,
    draws: int,
    tune: int,
    chains: int,
    cores: int,
    rng: np.random.Generator,
    progressbar: bool,
    executor: Executor | None,
) -> np.ndarray:
    """Return log w and u in the shape (field, chain, draw, component)."""
    posterior.formulas  # noqa: B018  Compile before the threads start.
    # The matrices are tiny. BLAS threads would only spin, and could change the rounding.
    with _blas().limit(limits=1, user_api="blas"), ThreadPoolExecutor(cores) as threads:
        tuner = Tuner(posterior, chains, draws, spawn(rng, 1)[0], threads.map)
        plan = tuner.tune()
        while True:
            job = Job(posterior, plan, tune, draws)
            states, rngs = tuner.starts(chains), spawn(rng, chains)
            if executor is None:
                out = run_here(job, states, rngs, threads.map, progressbar)
            else:
                out = run_elsewhere(job, states, rngs, executor, progressbar)
            if plan.summary is posterior.rows:
                return out
            summary = tuner.summary_for(_some_points(out))
            if summary is plan.summary:
                return out
            plan = plan._replace(summary=summary)


def _some_points(out: np.ndarray, count: int = 8000) -> np.ndarray:
    flat = out.reshape(2, -1, out.shape[-1])
    some = flat[:, :: 1 + flat.shape[1] // count]
    return as_points(np.take_along_axis(some, some[[U]].argsort(), -1).swapaxes(1, 2))
