"""Steps after sampling, whose failure must not cost the user the draws."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

_log = logging.getLogger("pymc.nefsens")


@contextmanager
def keeping_draws(step: str) -> Iterator[None]:
    """Log any error or interrupt in the block with its traceback, and go on."""
    try:
        yield
    except (Exception, KeyboardInterrupt):
        _log.exception("%s did not finish, so the draws are returned without it.", step)
