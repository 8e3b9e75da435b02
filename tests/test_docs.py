"""Runs each page's examples in order, in one empty folder, and follows its links.

| Fence                | What is done with the block                                   |
|----------------------|---------------------------------------------------------------|
| `sh`                 | run by bash                                                   |
| `python`             | run, in one namespace for the page                            |
| any, `title=PATH`    | written to that file                                          |
| `sh cluster`         | left to the tests of the launchers, Ray and Slurm             |
| `sh checkout`        | left to .ci/run, which must have each line                    |
| `sh benchmark`       | each line's script is asked to check its arguments            |
| `text`               | output, which is not run                                      |
"""

import doctest
import importlib
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import seams
from pages import FENCE, run_examples

import gridtrain
from gridtrain.cli.main import main

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def commands(block):
    return [shlex.split(line, comments=True) for line in block.splitlines()]


@pytest.mark.slow
@each_page
def test_examples_run(page, monkeypatch):
    run_examples(page, monkeypatch)
    for fence, block in FENCE.findall(page.read_text()):
        if fence == "sh checkout":
            for command in commands(block):
                assert shlex.join(command) in (ROOT / ".ci" / "run").read_text()
        elif fence == "sh benchmark":
            for _, script, *arguments in commands(block):
                subprocess.run([sys.executable, ROOT / script, *arguments, "--help"], check=True)


def modules_with_examples():
    for path in sorted((ROOT / "src").rglob("*.py")):
        if ">>> " in path.read_text():
            yield ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_examples_in_docstrings_run(name):
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted and not result.failed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)(.*?)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/(\w+)\.md", PAGES[0].read_text()))
    assert listed == {page.stem for page in MANUAL}


def test_the_api_page_has_every_public_name():
    shown = re.findall(r"^::: gridtrain\.(\w+)$", (ROOT / "docs" / "api.md").read_text(), re.M)
    assert sorted(shown) == sorted(gridtrain.__all__)


def test_the_page_of_keys_is_what_the_registry_gives(capsys):
    runpy.run_path(str(ROOT / "scripts" / "keys_page.py"), run_name="__main__")
    assert (ROOT / "docs" / "keys.md").read_text() == capsys.readouterr().out


def test_the_help_names_every_key(capsys):
    main(["--help"])
    words = set(re.findall(r"\w+", capsys.readouterr().out.partition("== Keys ==")[2]))
    assert {key.rpartition(".")[2] for key in seams.every_key()} <= words


def test_the_architecture_names_code_that_exists():
    text, source = (ROOT / "docs" / "architecture.md").read_text(), ROOT / "src" / "gridtrain"
    paths = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", text)
    assert len(paths) > 20
    assert [p for p in paths if not ((source / p).exists() or (ROOT / p).exists())] == []
    for name, path in re.findall(r"`([\w.]+)` in `([\w/]+\.py)`", text):
        assert name.rpartition(".")[2] in (source / path).read_text(), name
