"""Settings of the site. From the top of the repository: ``sphinx-build -c docs/site . site``.

The repository itself is the source folder, so that a relative link between a page, a notebook
and the changelog works both there and on the site.
"""

import sys
from pathlib import Path

import eirm

sys.path.insert(0, str(Path(__file__).resolve().parent))

project = "eirm"
release = eirm.__version__
extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "generate"]

root_doc = "docs/index"
include_patterns = ["CHANGELOG.md", "docs/**", "notebooks/**"]
exclude_patterns = [".*", "**/.*", "site", "docs/site", "notebooks/data"]

myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 4
html_math_renderer = "mathml"  # from generate.py: formulas need no script and no network
nb_execution_mode = "off"  # notebooks/run.py checks the stored outputs

default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_title = f"eirm {release}"
html_static_path = ["static"]
html_css_files = ["eirm.css"]
html_show_sourcelink = False
html_show_copyright = False
html_sidebars = {"docs/index": [], "CHANGELOG": []}
html_theme_options = {"navbar_align": "left", "header_links_before_dropdown": 6}
