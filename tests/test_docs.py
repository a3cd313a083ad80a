"""The docs stay true: their examples run, their links lead somewhere, and no command is missing.

A page's Python blocks are joined in order, and run as one script in an empty folder.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from handoffs.bridge import config

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCRIPTS = {page.name: "\n\n".join(BLOCK.findall(page.read_text("utf-8"))) for page in PAGES}


@pytest.mark.parametrize("page", [page for page, script in SCRIPTS.items() if script])
def test_the_examples_run(page, programs, monkeypatch):
    monkeypatch.delenv("HANDOFFS_LEDGER")
    (programs.folder / ".handoffs").mkdir()  # or a project above the folder would get the runs
    assert "assert " in SCRIPTS[page] or page == "README.md", "an example must check itself"
    programs.run(SCRIPTS[page])


def test_the_bridges_example_configuration_loads(tmp_path):
    page = (ROOT / "docs/bridge-configuration.md").read_text("utf-8")
    (file := tmp_path / "bridge.json").write_text(page.split("```jsonc")[1].split("```")[0])
    assert config.load(file).servers["git"].options.tools["git_commit"].approval


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_relative_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in {*PAGES, *ROOT.glob("*.md"), *ROOT.glob("examples/*/*.md")}:
        for link in re.findall(r"\]\((?!\w+:)(\S+?)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert not broken


@pytest.mark.parametrize(("words", "page"), [([], "cli.md"), (["bridge"], "bridge.md")])
def test_every_command_in_the_help_is_in_the_table(words, page):
    command = [sys.executable, "-m", "handoffs", *words, "--help"]
    help = subprocess.check_output(command, encoding="utf-8")
    commands = set(re.findall(r"^\W ([a-z]+)  ", help, re.MULTILINE))
    table = re.search(r"\| Does \|\n(.*?)\n\n", prose(ROOT / "docs" / page), re.DOTALL)[1]
    first_column = " ".join(row.split(" | ")[0] for row in table.splitlines())
    assert commands == set(re.findall(r"(?:\||,) `([a-z]+)", first_column))
