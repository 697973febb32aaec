"""Each Python block in the docs is a whole program, and runs in silence under the layer."""

import re

import pytest
from helpers import ROOT, run_program

import timeline

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
VALIDATED = """
import timeline
init = timeline.Instance.__init__
timeline.Instance.__init__ = lambda self, **options: init(self, **options | {"validation": True})
"""


def examples():
    for page in PAGES:
        if page.stem == "toolkits":  # these run until their window is closed: see test_toolkits.py
            continue
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S)):
            marks = [pytest.mark.window] * ("glfw" in code)
            yield pytest.param(code, id=f"{page.stem}-{number}", marks=marks)


@pytest.mark.parametrize("code", list(examples()))
def test_an_example(request, tmp_path, code):
    for word, fixture in (("glfw", "display"), ("export", "exporting_device"), ("torch", "torch")):
        if word in code:
            request.getfixturevalue(fixture)
    assert not run_program(VALIDATED + code, cwd=tmp_path, timeout=90).stderr


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in timeline.__all__ if not re.search(rf"\b{name}\b", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
