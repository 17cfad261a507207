"""A table that is filled a block of draws at a time, and read a few columns at a time.

Quantiles and autocorrelations need all draws of a quantity at once, while a posterior that does
not fit in memory arrives by draws. A large table therefore passes through a temporary file.
"""

import tempfile
import weakref
from typing import Self

import numpy as np

from pymc_nefsens.core.memory import BLOCK_VALUES, CACHE_VALUES, MEMORY_VALUES, block_slices


class Columns:
    """`width` columns, each of `chains` × `length` draws."""

    def __init__(self, chains: int, length: int, width: int, total_width: int = 0) -> None:
        """Make an empty table, one of several that have `total_width` columns together."""
        self.chains, self.length, self.width = chains, length, width
        #: Consecutive draws with their values, or with the offset of those in the file.
        self._tiles: list[tuple[slice, np.ndarray | int]] = []
        self._file = None
        is_large = chains * length * max(width, total_width) > MEMORY_VALUES
        if is_large and chains * length * width > CACHE_VALUES:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        """Return a view of an array of shape (chain, draw, ...)."""
        table = cls(array.shape[0], array.shape[1], 0)  # A width of 0 opens no file.
        table.width = array[0, 0].size
        tiles = (
            array.reshape(1, table.chains * table.length, table.width)
            if array.flags.c_contiguous
            else array
        )
        length = tiles.shape[1]
        table._tiles = [(slice(i * length, (i + 1) * length), t) for i, t in enumerate(tiles)]
        return table

    def write(self, positions: slice, values: np.ndarray) -> None:
        """Store the values, of shape (draw, ...), of the draws at some positions."""
        if self._file is None:
            self._tiles.append((positions, values.copy()))
            return
        self._tiles.append((positions, self._file.seek(0, 2)))
        self._file.write(values.reshape(len(values), -1).T.astype(float, order="C").data)

    def read(self, columns: slice) -> np.ndarray:
        """Return a new array of floats of shape (column, chain, draw)."""
        first, last, _ = columns.indices(self.width)
        result = np.empty((last - first, self.chains * self.length))
        for positions, tile in self._tiles:
            count = positions.stop - positions.start
            if isinstance(tile, np.ndarray):
                result[:, positions] = tile.reshape(count, -1)[:, first:last].T
            elif self._file is not None:
                self._file.seek(tile + 8 * first * count)
                data = self._file.read(8 * (last - first) * count)
                result[:, positions] = np.frombuffer(data).reshape(-1, count)
        return result.reshape(-1, self.chains, self.length)

    def weighted_sums(self, weights: np.ndarray) -> np.ndarray:
        """Return the sum of each column, given a weight for each draw. It copies no array."""
        if self._file is not None:
            blocks = map(self.read, self.slices(BLOCK_VALUES))
            return np.concatenate([block.reshape(len(block), -1) @ weights for block in blocks])
        sums = np.zeros(self.width)
        for positions, tile in self._tiles:
            sums += weights[positions] @ np.reshape(tile, (-1, self.width))
        return sums

    def slices(self, most_values: int, most_columns: int | None = None) -> list[slice]:
        """Divide the columns into blocks of a bounded size."""
        size = self.chains * self.length
        return block_slices(self.width, size, min(most_values, size * (most_columns or self.width)))
