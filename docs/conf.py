"""Sphinx's settings. 'tools/test docs' builds the manual."""

from importlib import metadata
import logging
import pathlib
import subprocess
import sys

from docutils import nodes

project = "nova-pcicare"
release = metadata.version(project)

extensions = [
    "cliff.sphinxext",
    "myst_parser",
    "oslo_config.sphinxext",
    "reno.sphinxext",
    "sphinx.ext.autodoc",
]

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
# They would turn a flag's two hyphens into a dash.
smartquotes = False

myst_enable_extensions = ["substitution"]
myst_heading_anchors = 3
# Oslo.config's domain would raise an error on a broken link, and hide the warning.
myst_ref_domains = ["std"]
myst_substitutions = {
    # In a process of its own, because importing nova monkey-patches.
    "nova_internals": subprocess.check_output(
        [sys.executable, "-m", "tools.nova_internals"],
        cwd=pathlib.Path(__file__).parents[1],
        text=True,
    )
}

autodoc_member_order = "bysource"
autoclass_content = "both"
toc_object_entries = False

# reference/commands.md describes these once, for all commands.
autoprogram_cliff_ignored = [
    *("--help", "--format", "--column", "--quote", "--noindent", "--prefix"),
    *("--variable", "--max-width", "--fit-width", "--print-empty", "--sort-column"),
    *("--sort-ascending", "--sort-descending", "--reply-timeout"),
]
autoprogram_cliff_app_dist_name = project


def _name_untagged_notes(app, doctree):
    """Reno takes versions from tags, and calls a history without any 0.0.0."""
    for title in doctree.findall(nodes.title):
        if title.astext() == "0.0.0":
            title[:] = [nodes.Text(f"All releases up to {release}")]


def setup(app):
    logging.getLogger("reno").setLevel(logging.WARNING)
    # Before Sphinx collects the titles for its tables of contents.
    app.connect("doctree-read", _name_untagged_notes, priority=400)
