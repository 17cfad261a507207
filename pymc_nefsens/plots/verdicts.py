"""The colour and the marker of each verdict."""

import pandas as pd
import xarray as xr

from pymc_nefsens.analysis.verdicts import COLORS, ROBUST, SENSITIVE, UNDECIDED, UNRELIABLE

# ArviZ's triangle, diamond, circle and cross.
_MARKERS = {SENSITIVE: "C2", UNDECIDED: "C4", ROBUST: "C0", UNRELIABLE: "C3"}
VERDICT_STYLES: dict = {"color": [COLORS[v] for v in _MARKERS], "marker": list(_MARKERS.values())}


def has_verdict(rows: pd.DataFrame) -> xr.DataArray:
    """Return a mask along `verdict` and `row`, under which each row gets its verdict's style."""
    verdict = xr.DataArray(list(_MARKERS), {"verdict": list(_MARKERS)})
    return verdict == xr.DataArray(rows["verdict"].to_numpy(str), dims="row")
