"""Do refits at the ends of a report's ranges move the results by about the threshold?

Each report comes from 4 × 1,000 draws by nutpie. Each model is then sampled with 4 × 25,000 draws
under its own prior and at every end. A move is that of the mean or end of an interval that moves
most, in posterior spreads. It is chosen in two chains and measured in the other two, and vice
versa, so that noise does not inflate it.
"""

import sys
import warnings

import numpy as np
import nutpie
import pymc as pm

import pymc_nefsens as nef
from benchmarks.report import header, quiet, row
from benchmarks.report_models import MODELS

DRAWS = 25_000


def sample(compiled, draws, seed):
    options = {"chains": 4, "save_warmup": False, "progress_bar": False, "target_accept": 0.95}
    return nutpie.sample(compiled, draws=draws, seed=seed, **options)


def figures(idata, names):
    """Return the mean and interval ends as (pair of chains, figure, element), and the spreads."""
    arrays = [idata["posterior"][name].values for name in names]
    pairs = np.concatenate([a.reshape(2, 2 * a.shape[1], -1) for a in arrays], -1)
    lower, upper = np.quantile(pairs, [0.025, 0.975], axis=1)
    spread = np.minimum(pairs.std(1), (upper - lower) / 3.92).mean(0)
    return np.stack([pairs.mean(1), lower, upper], 1), spread


def largest_move(here, there):
    (old, spread), (new, _) = here, there
    varies = spread > 1e-9
    moves = ((new - old)[..., varies] / spread[varies]).reshape(2, -1)
    chosen = np.abs(moves).argmax(1)
    return np.mean(np.sign(moves[[0, 1], chosen]) * moves[[1, 0], chosen])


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
            move = largest_move(here, figures(sample(changed, DRAWS, seed=2), names))
            kind = "moves" if end[f"{side}_moved"] else "holds"
            row(build.__name__, name, f"{end[side]:.4g}", kind, f"{move:.2f}")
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
