import ast
import inspect
import re
import tomllib
from pathlib import Path

import pytest

import evdist

ROOT = Path(__file__).parents[1]
FOLDERS = [".", "docs", "deploy"]
PAGES = sorted(page for folder in FOLDERS for page in (ROOT / folder).glob("*.md"))


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def texts(node, assigned):
    """The texts in an expression and in what its names stand for, with … for a part that varies."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(own.value if isinstance(own, ast.Constant) else "…" for own in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value.replace("{}", "…")
    elif isinstance(node, ast.Name) and node.id in assigned:
        yield from texts(assigned[node.id], {})
    elif not isinstance(node, ast.Expr) or not isinstance(node.value, ast.Constant):  # no docstring
        for child in ast.iter_child_nodes(node):
            yield from texts(child, assigned)


def assignments(nodes):
    found = [node for node in nodes if isinstance(node, ast.Assign)]
    return {node.targets[0].id: node.value for node in found if hasattr(node.targets[0], "id")}


def warnings_in_source():
    """What is passed to warn or to a warning's class, and the sentences of a fit's diagnosis."""
    trees = [ast.parse(path.read_text("utf-8")) for path in (ROOT / "evdist").rglob("*.py")]
    constants, found = assignments(node for tree in trees for node in tree.body), set()
    for function in (
        own for tree in trees for own in ast.walk(tree) if type(own) is ast.FunctionDef
    ):
        if function.name in ("problems", "of_fit", "of_batch"):
            found |= {text for text in texts(function, {}) if text.endswith(".")}
        nodes = list(ast.walk(function))
        for call in (node for node in nodes if isinstance(node, ast.Call) and node.args):
            if re.fullmatch(
                r"(warnings\.)?warn|warnings\.append|\w*Warning", ast.unparse(call.func)
            ):
                found.add(
                    max(texts(call.args[0], constants | assignments(nodes)), key=len, default="")
                )
    return found - {""}


def test_the_page_on_warnings_quotes_those_of_the_source():
    quotes = re.findall(r"(?m)^\| \*(.*?)\* \|", prose(ROOT / "docs/warnings.md"))
    messages = warnings_in_source()
    assert [own for own in messages if not any(quote in own for quote in quotes)] == []
    assert [quote for quote in quotes if not any(quote in own for own in messages)] == []


def test_the_page_on_installation_has_every_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    cells = re.findall(r"(?m)^\| (`.*?) \|", prose(ROOT / "docs/install.md"))
    assert sorted(re.findall(r"\w+", " ".join(cells))) == sorted(project["optional-dependencies"])


def test_the_api_reference_has_every_public_module():
    modules = [name for name in evdist.__all__ if inspect.ismodule(getattr(evdist, name))]
    listed = re.findall(r"automodule:: evdist\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"))
    assert sorted(listed) == sorted(modules)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_extra_of_the_notebook_on_topics_can_write_its_report():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert "evdist.report(" in (ROOT / "docs/notebooks/topics.ipynb").read_text("utf-8")
    assert "evdist[plot,report]" in project["optional-dependencies"]["topics"]
