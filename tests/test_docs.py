"""The manual's snippets and the help's examples run, and the API page leaves nothing out."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import typer

import downslope as ds
import downslope.estimators
from downslope.cli.main import app, run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands


def snippets(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def pages_with(language):
    pages = [page for page in PAGES if snippets(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run_commands_in(text):
    """Give the lines that were run."""
    lines = re.findall(r"^ *downslope (.*)", text, re.M)
    for line in lines:
        assert run(shlex.split(line, comments=True)) == 0, line
    return lines


@pytest.fixture
def houses(tmp_path, monkeypatch):
    """The demo's files, in the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["make_houses.py", "."])
    runpy.run_path(str(ROOT / "examples" / "make_houses.py"), run_name="__main__")
    run_commands_in("downslope fit houses.csv --target price --out houses.model")


@pages_with("python")
def test_python_snippets_run(page, houses):
    names = {}
    for snippet in snippets(page, "python"):
        exec(compile(snippet, page.name, "exec"), names)
    assert "ds" in names


@pages_with("sh")
def test_shell_snippets_run_or_name_targets_that_exist(page, houses):
    text = "".join(snippets(page, "sh"))
    run_commands_in(text)
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.M)
    assert set(re.findall(r"^make (\w+)", text, re.M)) <= set(targets)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_the_help_has_examples_that_run(command, houses, capsys):
    capsys.readouterr()
    assert run([*command.split(), "--help"]) == 0
    lines = run_commands_in(capsys.readouterr().out)
    assert any(line.startswith(command) for line in lines)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def words_in_code(page):
    spans = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text(encoding="utf-8"))
    return set(re.findall(r"[\w-]+", " ".join(spans)))


def parameters(call):
    return set(inspect.signature(call).parameters) - {"self"}


def public_names(thing):
    """Its parameters, and its members with theirs, but for those that scikit-learn supplies."""
    if inspect.ismodule(thing):
        classes = [getattr(thing, name) for name in thing.__all__]
        return {*thing.__all__, *(field for c in classes for field in getattr(c, "_fields", ()))}
    if not inspect.isclass(thing):
        return parameters(thing)
    if issubclass(thing, Exception):
        return set(vars(thing("message")))
    names = parameters(thing)
    for base in thing.__mro__:
        for name in vars(base) if base.__module__.startswith("downslope") else ():
            if not name.startswith("_") and not name.endswith("_request"):
                member = getattr(thing, name)
                names |= {name, *(parameters(member) if callable(member) else ())}
    return names


def test_the_api_page_names_everything_public():
    names = set(ds.__all__).union(
        *(public_names(getattr(ds, name)) for name in ds.__all__ if name != "plots")
    )
    X, y = np.arange(8.0)[:, None], [0, 1, 0, 0, 1, 1, 0, 1]
    for model in ds.LinearRegressor(), ds.LinearClassifier(), ds.MLPRegressor((2,)):
        fitted = [*vars(model.fit(X, y)), *vars(model.summary()), *vars(model.result_)]
        names |= {name for name in fitted if not name.startswith("_")}
    assert names - words_in_code("api.md") == set()


def test_the_pictures_page_names_every_plot():
    functions = inspect.getmembers(ds.plots, inspect.isfunction)
    names = {name for name, f in functions if f.__module__ == "downslope.plots" and name[0] != "_"}
    assert names - words_in_code("pictures.md") == set()


def test_the_manual_names_every_flag():
    flags = {o for c in COMMANDS.values() for p in c.params for o in p.opts if o.startswith("--")}
    as_parameters = {f"--{name.replace('_', '-')}" for name in words_in_code("api.md")}
    assert flags - words_in_code("command-line.md") - as_parameters == set()


def test_docstring_examples():
    found = pkgutil.iter_modules(downslope.estimators.__path__, "downslope.estimators.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in found]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
