"""Settings for the documentation site."""

import shutil
from pathlib import Path

import pymc_nefsens

project = "pymc-nefsens"
release = pymc_nefsens.__version__
extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme = "furo"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["tables.css"]

default_role = "py:obj"
autodoc_typehints = "none"
numpydoc_show_class_members = False
templates_path = ["_templates"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"

# Sphinx reads only what lies under docs/. The notebooks are shown with their saved outputs.
_DOCS = Path(__file__).parent
shutil.rmtree(_DOCS / "generated" / "notebooks", ignore_errors=True)
shutil.copytree(
    _DOCS.parent / "notebooks",
    _DOCS / "generated" / "notebooks",
    ignore=shutil.ignore_patterns(".*"),
)
