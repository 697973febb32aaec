"""`glsl`, on the real compiler."""

import shutil

import kept_shaders
import pytest

from timeline import SetupError, UsageTypeError, UsageValueError
from timeline._spirv.glsl import _compile, glsl
from timeline._spirv.reflection import entry_points

pytestmark = pytest.mark.once
compiles = pytest.mark.skipif(not shutil.which("glslangValidator"), reason="needs glslangValidator")


@pytest.fixture(autouse=True)
def real_compiler(monkeypatch):
    monkeypatch.setenv("PATH", kept_shaders.path_without())
    _compile.cache_clear()


@compiles
@pytest.mark.parametrize(("stage", "bit"), [("vert", 1), ("frag", 16), ("comp", 32)])
@pytest.mark.parametrize(
    "start", ["", "#version 450\n", "// é\n # version 460\n", "/*\n#version 1\n*/", "\ufeff"]
)
def test_source_compiles_with_or_without_a_version(start, stage, bit):
    assert entry_points(glsl(start + "void main() {}", stage)) == [("main", bit)]


@compiles
@pytest.mark.parametrize("first_line", ["", "#version 450", "// #version 450"])
def test_errors_keep_their_line_numbers(first_line):
    with pytest.raises(UsageValueError, match="line 3: 'missing' : undeclared"):
        glsl(first_line + "\nvoid main() {\n  missing = 1;\n}", "comp")


@compiles
@pytest.mark.parametrize("source", ["", "void other() {}", "#version 110\nvoid main() {}", "\0"])
def test_source_that_is_no_shader_raises(source):
    with pytest.raises(UsageValueError, match="does not compile"):
        glsl(source, "comp")


@compiles
def test_a_result_is_kept_and_no_file_is_left(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    code = glsl("void main() { /* kept */ }", "comp")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert glsl("void main() { /* kept */ }", "comp") == code
    assert not list(tmp_path.iterdir())


def test_a_missing_compiler_names_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match="glslang-tools"):
        glsl("void main() { /* never compiled */ }", "comp")


def test_wrong_arguments_raise():
    with pytest.raises(UsageValueError, match="comp, vert, frag"):
        glsl("void main() {}", "compute")
    with pytest.raises(UsageTypeError, match="stage"):
        glsl("void main() {}", 32)
    with pytest.raises(UsageTypeError, match="source"):
        glsl(b"void main() {}", "comp")
