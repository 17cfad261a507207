"""Do refits at the ends of a report's ranges move the results by about the threshold?

Each report comes from 4 × 1,000 draws by nutpie. Each model is then sampled with 4 × 25,000 draws
under its own prior and at every end. A move is the largest among the watched means and ends of
intervals, in posterior spreads, less two of its Monte Carlo errors if it is not the one that the
report names.
"""

import sys
import warnings

import numpy as np
import nutpie
import pymc as pm
from scipy import stats

import pymc_nefsens as nef
from benchmarks.report import header, quiet, row
from benchmarks.report_models import MODELS

DRAWS, BATCHES = 25_000, 20


def sample(compiled, draws, seed):
    options = {"chains": 4, "save_warmup": False, "progress_bar": False, "target_accept": 0.95}
    return nutpie.sample(compiled, draws=draws, seed=seed, **options)


def figures(idata, names):
    """Return the mean and interval ends as (figure, element), their errors, and the spreads."""
    arrays = [idata["posterior"][name].values for name in names]
    draws = np.hstack([a.reshape(a.shape[0] * a.shape[1], -1) for a in arrays])

    def estimate(x):
        return np.vstack([x.mean(0), np.quantile(x, [0.025, 0.975], axis=0)])

    values = estimate(draws)
    errors = stats.sem([estimate(batch) for batch in np.array_split(draws, BATCHES)])
    return values, errors, np.minimum(draws.std(0), (values[2] - values[1]) / 3.92)


def largest_move(here, there):
    (old, old_error, spread), (new, new_error, _) = here, there
    varies = spread > 1e-9
    moves, errors = (
        x[:, varies] / spread[varies] for x in (abs(new - old), np.hypot(old_error, new_error))
    )
    best = np.argmax(moves - 2 * errors)
    return moves.flat[best], errors.flat[best]


def check(build):
    model, keys = build(), {}

    def as_data(name, value):
        keys[name] = f"number_{len(keys)}"
        return pm.Data(keys[name], float(value))

    compiled = nutpie.compile_pymc_model(build(as_data))
    idata = sample(compiled, 1000, seed=0)
    table = nef.report(idata, model=model, hyperparameters=list(keys))
    names = [
        name
        for name in model.named_vars
        if name in idata["posterior"] and name not in ("z", "chol")
    ]
    here = figures(sample(compiled, DRAWS, seed=1), names)
    for name, end in table.iterrows():
        for side in ("lower", "upper"):
            changed = compiled.with_data(**{keys[name]: np.array(end[side])})
            move, error = largest_move(here, figures(sample(changed, DRAWS, seed=2), names))
            kind = "moves" if end[f"{side}_moved"] else "holds"
            row(build.__name__, name, f"{end[side]:.4g}", kind, f"{move:.2f} ± {error:.2f}")
            yield kind, move


def main():
    quiet()
    warnings.simplefilter("ignore", UserWarning)
    header("model", "hyperparameter", "end", "the report says", "move in a refit")
    chosen = [build for build in MODELS if build.__name__ in sys.argv[1:]] or MODELS
    results = [result for build in chosen for result in check(build)]
    for kind in ("moves", "holds"):
        moves = [move for said, move in results if said == kind]
        levels = np.quantile(moves, [0, 0.25, 0.5, 0.75, 1]).round(2)
        print(f"{len(moves)} ends where the report says that it {kind}: quartiles {levels}")


if __name__ == "__main__":
    main()
