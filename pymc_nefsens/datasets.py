"""Small public data sets, as DataFrames."""

import pandas as pd


def insulating_fluid() -> pd.DataFrame:
    """Return the minutes until an insulating fluid broke down, at 34 and at 38 kV.

    From Nelson (1972), "Graphical analysis of accelerated life test data with the inverse power
    law model", IEEE Transactions on Reliability R-21.

    Returns
    -------
    pandas.DataFrame
        27 rows, with the columns ``kv`` and ``minutes``.

    Examples
    --------
    >>> insulating_fluid().groupby("kv")["minutes"].max().to_dict()
    {34: 72.89, 38: 2.38}
    """
    at_34 = _parse_numbers(
        "0.19 0.78 0.96 1.31 2.78 3.16 4.15 4.67 4.85 6.50 7.35 8.01 8.27 12.06 31.75 32.52 33.91 "
        "36.71 72.89"
    )
    at_38 = _parse_numbers("0.09 0.39 0.47 0.73 0.74 1.13 1.40 2.38")
    return pd.DataFrame({"kv": [34] * len(at_34) + [38] * len(at_38), "minutes": at_34 + at_38})


def death_notices() -> pd.DataFrame:
    """Return how many days had each number of death notices for women aged 80 and over.

    The notices appeared in The Times of London in 1910 to 1912. From Hasselblad (1969),
    Journal of the American Statistical Association 64, 1459-1471.

    Returns
    -------
    pandas.DataFrame
        A frequency table of 10 rows, with the columns ``notices`` and ``days``.

    Examples
    --------
    >>> int(death_notices()["days"].sum())
    1096
    """
    return pd.DataFrame({"notices": range(10), "days": [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]})


def generator_fans() -> pd.DataFrame:
    """Return the hours of service of 70 diesel generator fans, most of them still running.

    Nelson's data, as in Meeker and Escobar (1998), Statistical Methods for Reliability Data, and
    as ``genfan`` in R's survival package.

    Returns
    -------
    pandas.DataFrame
        With the columns ``hours`` and ``censored``, which is true for a fan that had not failed.

    Examples
    --------
    >>> int(generator_fans()["censored"].sum())
    58
    """
    failed = _parse_numbers("450 1150 1150 1600 2070 2070 2080 3100 3450 4600 6100 8750")
    running = _parse_numbers(
        "460 1560 1660 1850 1850 1850 1850 1850 2030 2030 2030 2200 3000 3000 3000 3000 3200 3750 "
        "3750 4150 4150 4150 4150 4300 4300 4300 4300 4850 4850 4850 4850 5000 5000 5000 6100 "
        "6100 6100 6300 6450 6450 6700 7450 7800 7800 8100 8100 8200 8500 8500 8500 8750 8750 "
        "9400 9900 10100 10100 10100 11500"
    )
    censored = [False] * len(failed) + [True] * len(running)
    fans = pd.DataFrame({"hours": failed + running, "censored": censored})
    return fans.sort_values(["hours", "censored"], ignore_index=True)


def galaxies() -> pd.DataFrame:
    """Return the velocities of 82 galaxies in the Corona Borealis region, in 1,000 km/s.

    From Roeder (1990), Journal of the American Statistical Association 85, 617-624, as
    ``galaxies`` in R's MASS package.

    Returns
    -------
    pandas.DataFrame
        With the column ``velocity``.

    Examples
    --------
    >>> len(galaxies())
    82
    """
    velocities = _parse_numbers(
        "9172 9350 9483 9558 9775 10227 10406 16084 16170 18419 18552 18600 18927 19052 19070 "
        "19330 19343 19349 19440 19473 19529 19541 19547 19663 19846 19856 19863 19914 19918 "
        "19973 19989 20166 20175 20179 20196 20215 20221 20415 20629 20795 20821 20846 20875 "
        "20986 21137 21492 21701 21814 21921 21960 22185 22209 22242 22249 22314 22374 22495 "
        "22746 22747 22888 22914 23206 23241 23263 23484 23538 23542 23666 23706 23711 24129 "
        "24285 24289 24366 24717 24990 25633 26690 26995 32065 32789 34279"
    )
    return pd.DataFrame({"velocity": velocities}) / 1000


def beta_blockers() -> pd.DataFrame:
    """Return the deaths in both arms of 22 trials of beta-blockers after a heart attack.

    From Yusuf et al. (1985), Progress in Cardiovascular Diseases 27, 335-371, as in the example
    "Blocker" of BUGS.

    Returns
    -------
    pandas.DataFrame
        With the columns ``trial``, ``treated`` (0 or 1), ``deaths`` and ``patients``.

    Examples
    --------
    >>> beta_blockers().groupby("treated")["deaths"].sum().tolist()
    [985, 826]
    """
    # The control arms come first.
    deaths = _parse_numbers(
        "3 14 11 127 27 6 152 48 37 188 52 47 16 45 31 38 12 6 3 40 43 39 "
        "3 7 5 102 28 4 98 60 25 138 64 45 9 57 25 33 28 8 6 32 27 22"
    )
    patients = _parse_numbers(
        "39 116 93 1520 365 52 939 471 282 1921 583 266 293 883 147 213 122 154 134 218 364 674 "
        "38 114 69 1533 355 59 945 632 278 1916 873 263 291 858 154 207 251 151 174 209 391 680"
    )
    arms = {"trial": 2 * [*range(1, 23)], "treated": 22 * [0] + 22 * [1]}
    return pd.DataFrame(arms | {"deaths": deaths, "patients": patients}).astype(int)


def _parse_numbers(text: str) -> list[float]:
    return [float(word) for word in text.split()]
