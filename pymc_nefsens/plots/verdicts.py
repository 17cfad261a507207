"""The colour and the marker of each verdict."""

import pandas as pd
import xarray as xr

from pymc_nefsens.analysis.verdicts import ROBUST, SENSITIVE, UNDECIDED, UNRELIABLE

# Colours that the colour-blind tell apart, and ArviZ's triangle, diamond, circle and cross.
_COLORS = {SENSITIVE: "#d55e00", UNDECIDED: "#cc79a7", ROBUST: "#0072b2", UNRELIABLE: "#777777"}
VERDICT_STYLES: dict = {"color": list(_COLORS.values()), "marker": ["C2", "C4", "C0", "C3"]}


def has_verdict(rows: pd.DataFrame) -> xr.DataArray:
    """Return a mask along `verdict` and `row`, under which each row gets its verdict's style."""
    verdict = xr.DataArray(list(_COLORS), {"verdict": list(_COLORS)})
    return verdict == xr.DataArray(rows["verdict"].to_numpy(str), dims="row")
