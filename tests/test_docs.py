"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: .*-->\n+)?^```python\n((?s:.*?))^```", re.MULTILINE)


def examples(page):
    return [code for not_run, code in BLOCK.findall(page.read_text()) if not not_run]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


# The tutorial's blocks are separate files, which test_tutorial.py saves and runs.
SCRIPTS = [page for page in PAGES if examples(page) and page.name != "tutorial.md"]


@pytest.mark.parametrize("page", SCRIPTS, ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    (script := tmp_path / "page.py").write_text("\n".join(examples(page)))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [p.name for p in PAGES[1:] if f"({os.path.relpath(p, ROOT)})" not in readme] == []
