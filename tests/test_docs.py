"""Each page's Python blocks, joined in order, run as one script in an empty folder."""

import re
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
