"""Prior sensitivity from the draws you already have, and fast NEF-QVF mixtures, for PyMC."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each loads on first use, so that a program pays
# for Numba or a plotting library only if it needs them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
