"""The HTML file: a template, with the style, the scripts and the contents inside it."""

import json
from html import escape
from importlib.resources import files
from importlib.util import find_spec
from string import Template
from typing import Any


def require_plotly() -> None:
    if find_spec("plotly") is None:
        raise ImportError(
            "A report needs plotly, which is evdist's extra 'report': pip install plotly"
        )


def render_page(title: str, contents: dict[str, Any]) -> str:
    """``contents`` is what ``page.js`` draws."""
    from plotly.offline import get_plotlyjs

    return Template(_read_asset("page.html")).substitute(
        title=escape(title),
        style=_read_asset("page.css"),
        contents=as_json(contents).decode(),
        plotly=get_plotlyjs(),
        script=_read_asset("page.js"),
    )


def as_json(value: Any) -> bytes:
    """With no "<", so that no text can end its script element or open a comment in it."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c").encode(errors="replace")  # for lone surrogates


def embed_page(page: str) -> str:
    """A frame for a notebook, in which the page's style and script cannot reach the notebook."""
    source = page.replace("&", "&amp;").replace('"', "&quot;")
    return (
        f'<iframe title="Report of the clusters" sandbox="allow-scripts" srcdoc="{source}" '
        'style="width:100%;height:720px;border:1px solid #8884"></iframe>'
    )


def _read_asset(name: str) -> str:
    return (files("evdist.reporting") / name).read_text("utf-8")
