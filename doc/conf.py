"""Sphinx's settings for the manual."""

import warnings

import pyvista

from mne_smoothsbl import __version__

project = "mne-smoothsbl"
copyright = "the mne-smoothsbl developers"
version = release = __version__

extensions = [
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.mathjax",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
html_theme_options = dict(header_links_before_dropdown=6)
html_sidebars = {"install": [], "changelog": [], "contributing": []}

autodoc_typehints = "none"
numpydoc_show_class_members = False
# A broken link to one of our names is an error; other packages' names are plain text.
nitpicky = True
nitpick_ignore_regex = [
    ("std:ref", "tut-logging"),  # in MNE's description of verbose
    ("py:obj", ".*"),
    ("py:.*", r"(distributed|joblib|matplotlib|mne|numpy|pandas|pyvista|scipy)\..*"),
]

pyvista.OFF_SCREEN = pyvista.BUILDING_GALLERY = True


def fail_on_warnings(gallery_conf, fname, when):
    """Make any warning in a tutorial an error."""
    warnings.resetwarnings()
    warnings.simplefilter("error" if when == "before" else "default")
    warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")


sphinx_gallery_conf = dict(
    examples_dirs="../tutorials",
    gallery_dirs="tutorials",
    filename_pattern=r"\d\d_\w+\.py",
    within_subsection_order="FileNameSortKey",
    image_scrapers=("matplotlib", "pyvista"),
    reset_modules=("matplotlib", fail_on_warnings),
    reset_modules_order="both",
    ignore_repr_types=r"matplotlib\.",
    abort_on_example_error=True,
    remove_config_comments=True,
    write_computation_times=False,
)
suppress_warnings = ["config.cache"]  # the function above cannot be pickled
