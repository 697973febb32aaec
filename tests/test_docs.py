"""Each Python block in the docs is a whole program, and runs in silence under the layer."""

import dis
import inspect
import re
from itertools import pairwise

import pytest
from helpers import ROOT, run_program

import timeline
import timeline.cuda

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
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
    if "nonuniform" in code:
        features = request.getfixturevalue("device").features
        if "runtimeDescriptorArray" not in features:
            pytest.skip("needs descriptor indexing")
    assert not run_program(VALIDATED + code, cwd=tmp_path, timeout=90).stderr


PUBLIC = {
    name: getattr(module, name) for module in (timeline, timeline.cuda) for name in module.__all__
}
# What the API page calls an object, where that is not its class's name in snake case.
VARIABLES = {
    "CommandBuffer": "commands",
    "ExportedTimeline": "exported",
    "SharedBuffer": "shared",
    "TimelinePoint": "point",
    "TimelineSemaphore": "semaphore",
}
MADE_BY_THE_LIBRARY = "CommandBuffer CudaView DeviceFrame Download Frame Queue SwapchainFrame Use"
COMMON = {"handle", "name", "destroy"}


def signature(function):
    """As the page writes it: with no annotations and no `self`."""
    whole = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in whole.parameters.values()]
    parameters = [p for p in parameters if p.name != "self"]
    text = str(whole.replace(parameters=parameters, return_annotation=whole.empty))
    return re.sub(r"<(Use\.\w+): \d+>", r"\1", text).replace("'", '"')


def fields_set_by(method):
    """Only those of `self`: a method may also set fields of the private half."""
    for load, store in pairwise(dis.get_instructions(inspect.unwrap(method))):
        # From Python 3.13 on, one instruction can name two variables.
        owner = load.argval[-1:] if isinstance(load.argval, tuple) else (load.argval,)
        if store.opname == "STORE_ATTR" and owner == ("self",):
            yield store.argval


def members(cls):
    """The public methods and properties of a class, and the fields that its methods set."""
    names = set(getattr(cls, "__dataclass_fields__", ()))
    for base in cls.__mro__:
        if base.__module__.startswith("timeline"):
            names |= vars(base).keys()
            for method in filter(inspect.isfunction, vars(base).values()):
                names |= set(fields_set_by(method))
    return {name for name in names if re.match("(?!vkCmd)[a-z]", name)} - COMMON


def entries(name, value):
    """All that the page has to show for one public name."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        yield name
        return
    yield name if name in MADE_BY_THE_LIBRARY.split() else name + signature(value)
    if not inspect.isclass(value):
        return
    variable = VARIABLES.get(name) or re.sub(r"\B([A-Z])", r"_\1", name).lower()
    inherited = members(value.__base__) if value.__base__ in PUBLIC.values() else set()
    for member in members(value) - inherited:
        found = getattr(value, member, None)
        owner = name if inspect.ismethod(found) else variable
        yield f"{owner}.{member}{signature(found) if callable(found) else ''}"


def test_the_api_page_has_every_name_with_its_real_signature():
    page = (ROOT / "docs" / "api.md").read_text()
    assert timeline.CommandBuffer.vkCmdDraw  # a method is compiled at its first use
    real = {entry for item in PUBLIC.items() for entry in entries(*item)}
    assert sorted(real - set(re.findall("`(.+?)`", page))) == []
    first_column = "".join(re.findall(r"^\|[^|]*", page, re.M))
    listed = re.findall(r"`(\w+[.(].+?)`", first_column)
    assert sorted(set(listed) - real) == []


def test_every_use_is_explained():
    page = (ROOT / "docs" / "raw.md").read_text()
    assert [use for use in timeline.Use if f"`{use.name}`" not in page] == []


def test_the_readme_links_every_page():
    readme = PAGES[0].read_text()
    links = [f"]({page.relative_to(ROOT).as_posix()})" for page in PAGES[1:]]
    assert [link for link in links if link not in readme] == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)
