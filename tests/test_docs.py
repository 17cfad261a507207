"""The examples in the README and in the mixture manual run as they are printed."""

import re
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(code, id=f"{page} {number}")
    for page in ("README.md", "docs/mixtures.md")
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    )
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code, caplog):
    matplotlib.use("agg")
    names = {}
    exec(code, names)
    assert "scores" in names or names["idata"]["posterior"].sizes["draw"] == 10_000
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
