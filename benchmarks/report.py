"""What the benchmarks share: quiet logs, timing, and Markdown tables."""

import logging
import time


def quiet():
    import pymc  # noqa: F401  It sets its own level on import.

    logging.getLogger("pymc").setLevel(logging.ERROR)


def timed(function, *args, **kwargs):
    """Return the result of a call, and the seconds that it took."""
    began = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - began


def header(*columns):
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
