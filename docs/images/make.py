"""Draw the pictures in this directory."""

from pathlib import Path

import pymc_nefsens as nef


def main() -> None:
    """Fit the insulating fluid and the generator fans, and save a picture of each plot."""
    exponential = nef.families.Exponential()
    minutes = nef.datasets.insulating_fluid()["minutes"]
    model = nef.mixture_model(minutes, exponential, k=2, m=0.05, mu0=1.0)
    idata = nef.sample(model=model, random_seed=1)
    raw = nef.sample(model=model, random_seed=1, relabel=False)
    fans = nef.datasets.generator_fans()
    lifetimes = nef.mixture_model(
        fans["hours"], exponential, k=2, m=1, mu0=20_000, censored=fans["censored"]
    )
    pictures = {
        "sensitivity": nef.plot_sensitivity(nef.sensitivity(idata, model=model)),
        "response": nef.plot_response(idata, "mu[0]", "mu.mu0", model=model, target=1.8),
        "relabeling": nef.plot_relabeling(raw, model=model),
        "mixture": nef.plot_mixture(idata, model=model),
        "survival": nef.plot_mixture(nef.sample(model=lifetimes, random_seed=1), model=lifetimes),
    }
    for name, picture in pictures.items():
        picture.savefig(Path(__file__).parent / f"{name}.png", dpi=120)


if __name__ == "__main__":
    main()
