"""The main job: how far the insulating fluid's mean lifetimes depend on the prior."""

import pymc_nefsens as nef


def main() -> None:
    """Fit the poster's model, and print the sensitivities in full and in the poster's form."""
    minutes = nef.datasets.insulating_fluid()["minutes"]
    with nef.mixture_model(minutes, nef.families.Exponential(), k=2, m=0.05, mu0=1.0, delta=1.0):
        idata = nef.sample(37_500, chains=4, random_seed=1, progressbar=False)
        total = nef.summary(nef.sensitivity(idata))
        by_kl = nef.relabel(idata, method="kl")
        parts = nef.summary(nef.sensitivity(by_kl, var_names="mu", elementwise=True))

    print(
        f"Insulating fluid: {len(minutes)} breakdown times in minutes, two exponentials, "
        "150,000 draws.\nComponents are ordered by their mean.\n"
    )
    print(total)

    own_scores = [(f"mu[{j}]", f"mu.{name}[{j}]") for j in (0, 1) for name in ("m", "mu0")]
    print(
        "\nThe poster's form: \"kl\" labels, and only each component's own score. The components "
        "share\nm and mu0, so these are parts of the derivatives, not the whole.\n"
    )
    own = parts.loc[own_scores, ["estimate", "derivative", "mcse", "relative"]]
    print(own.to_string(float_format="{:g}".format))


if __name__ == "__main__":
    main()
