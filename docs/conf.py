"""The manual as a site: ``sphinx-build -W docs build/site``."""

import re

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

import evdist

project, version = "evdist", evdist.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode, nb_execution_timeout, nb_execution_in_temp = "force", 600, True
nb_execution_raise_on_error, nb_output_stderr, nb_merge_streams = True, "remove", True

html_theme, html_title, html_show_copyright = "furo", f"evdist {version}", False
html_static_path, html_css_files = ["static"], ["site.css"]
# Browsers draw MathML themselves, so the site loads nothing from elsewhere.
html_math_renderer = "mathml"

autodoc_default_options = {"members": True, "imported-members": True}
# Types are prose, such as "array of shape (n,)", whose words must not become links.
autodoc_typehints, napoleon_use_param, napoleon_use_rtype = "none", False, False
napoleon_custom_sections = [("Attributes", "params_style")]


def _visit_math(writer, node):
    inline = isinstance(node, nodes.math)
    formula = tex2mathml(node.astext(), as_block=not inline)
    # Or a set's braces and a norm's bars would grow as tall as the formula.
    formula = re.sub("<mo>([{}‖|])</mo>", r'<mo stretchy="false">\1</mo>', formula)
    writer.body.append(formula if inline else f'<div class="formula">{formula}</div>')
    raise nodes.SkipNode


def _keep_bars(app, what, name, item, options, lines):
    """|A| is a size in the docstrings, and would be a substitution in reStructuredText."""
    lines[:] = [line if ">>>" in line else line.replace("|", r"\|") for line in lines]


def _is_scikit_learn_s(app, what, name, item, skip, options):
    home = getattr(item, "__module__", None) or ""
    return True if home.startswith("sklearn") or re.fullmatch("set_.*_request", name) else None


def _trim_examples(app, name, source):
    """doctest needs a blank line before an example's closing fence, and the site does not."""
    source[0] = re.sub(r"(?ms)^(```python\n.*?)\n+```$", r"\1\n```", source[0])


def setup(app):
    app.connect("source-read", _trim_examples)
    app.add_html_math_renderer("mathml", (_visit_math, None), (_visit_math, None))
    app.connect("autodoc-process-docstring", _keep_bars)
    app.connect("autodoc-skip-member", _is_scikit_learn_s)
