"""The manual's `python` blocks run, in order and a page at a time."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import paddle
import stand_in_data
from refluid.compiler.optimize import PASS_NAMES, REWRITES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXTS = {page.name: page.read_text(encoding="utf-8") for page in PAGES}


@pytest.mark.filterwarnings("ignore:Using")
@pytest.mark.parametrize("name", [name for name, text in TEXTS.items() if "```python" in text])
def test_the_code_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(paddle.dataset.common, "DATA_HOME", str(tmp_path))
    stand_in_data.mnist(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", TEXTS[name], re.DOTALL))
    if name == "extending.md":  # It registers an operator, which other tests must not see.
        subprocess.run([sys.executable, "-c", code], check=True)
        return
    script = tmp_path / "manual.py"  # @declarative reads its source.
    script.write_text(code, encoding="utf-8")
    exec(compile(code, script, "exec"), {"__name__": "manual"})


@pytest.mark.parametrize("page", PAGES, ids=TEXTS)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", TEXTS[page.name])
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=TEXTS)
def test_links_to_sections_find_their_headings(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#([^)]*)\)", TEXTS[page.name]):
        headings = re.findall(r"^#+ (.*)", TEXTS[Path(target or page).name], re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_table_of_passes_is_current():
    table = TEXTS["architecture.md"].partition("| Pass |")[2].partition("\n\n")[0]
    listed = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)))
    assert set(listed) == PASS_NAMES
    rewrites = [each.__name__ for each in REWRITES]
    assert [name for name in listed if name in rewrites] == rewrites


def test_the_coverage_table_is_current():
    generator = runpy.run_path(str(ROOT / "docs/make_coverage.py"))
    assert generator["page"]() == TEXTS["coverage.md"], "run `make docs`"
