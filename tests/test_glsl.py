"""`glsl`, on the real compiler."""

import shutil

import drawing
import kept_shaders
import pytest
from computing import OUT, value_of

from timeline import ComputePipeline, GraphicsPipeline, SetupError, UsageTypeError, UsageValueError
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


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder / next(iter(files))


MAIN = f'#include "value.glsl"\n{OUT}void main() {{ result.o[0] = VALUE; }}'


def value_from(device, shader):
    return value_of(ComputePipeline(device, shader))


@compiles
def test_an_edit_to_any_included_file_takes_effect(device, tmp_path):
    main = write(tmp_path, {"main.comp": MAIN, "value.glsl": '#include "deep/inner.glsl"'})
    for value in (1, 2, 1):
        write(tmp_path, {"deep/inner.glsl": f"#define VALUE {value}"})
        assert value_from(device, str(main)) == value_from(device, glsl(main)) == value


@compiles
def test_an_include_is_looked_for_beside_its_file_and_then_in_the_folders(device, tmp_path):
    main = write(tmp_path, {"main.comp": MAIN, "second/value.glsl": "#define VALUE 3"})
    folders = [tmp_path / "first", str(tmp_path / "second")]
    assert value_from(device, glsl(main, include=folders)) == 3
    write(tmp_path, {"first/value.glsl": '#include "x.h"', "first/x.h": "#define VALUE 2"})
    write(tmp_path, {"x.h": "#error this is not beside the including file"})
    assert value_from(device, glsl(main, include=folders)) == 2
    write(tmp_path, {"value.glsl": "#define VALUE 1"})
    assert value_from(device, glsl(main, include=folders)) == 1


@compiles
def test_text_includes_from_the_current_directory(device, tmp_path, monkeypatch):
    for value in (1, 2):
        write(tmp_path, {f"{value}/value.glsl": f"#define VALUE {value}"})
        monkeypatch.chdir(tmp_path / str(value))
        assert value_from(device, glsl(MAIN, "comp")) == value


@compiles
def test_a_header_may_include_by_a_path_from_the_shader(device, tmp_path):
    files = {
        "value.glsl": r'#include "s\a.h"',
        "s/a.h": '#include "s/b.h"',
        "s/b.h": "#define VALUE 4",
    }
    assert value_from(device, write(tmp_path, {"main.comp": MAIN, **files})) == 4


@compiles
def test_a_constant_keeps_its_name_beside_an_alias(device):
    source = f"""layout(constant_id = 0) const int A = 1; const int B = A; {OUT}
    void main() {{ const int C = A; result.o[0] = B + C; }}"""
    assert value_of(ComputePipeline(device, glsl(source, "comp"), constants={"A": 2})) == 4


@compiles
def test_defines(device):
    source = f"#version 450\n{OUT}void main() {{ EMPTY result.o[0] = TWICE(A) + ON; }}"
    defines = {"A": 1.5, "TWICE(x)": "(2 * x)", "ON": True, "EMPTY": None}
    assert value_from(device, glsl(source, "comp", defines=defines)) == 4
    with pytest.raises(UsageValueError, match="defines"):
        glsl(source, "comp", defines={"A B": 1})


@compiles
@pytest.mark.parametrize(
    "header",
    [
        '#pragma once\n#include "value.glsl"\nconst float VALUE = 5;',
        '#if 0\n#include "missing.glsl"\n#endif\n#define VALUE 5',
        '// #include "missing.glsl"\n/*\n#include "missing.glsl" */\n#define VALUE 5',
        "#define VALUE /* two\nlines */ 5",
        "\ufeff#define\xa0VALUE 5 // é",
    ],
)
def test_headers_as_people_write_them(device, tmp_path, header):
    assert value_from(device, write(tmp_path, {"a.comp.glsl": MAIN, "value.glsl": header})) == 5


@compiles
def test_a_string_is_no_comment_and_an_es_shader_may_start_late():
    printing = '#extension GL_EXT_debug_printf : enable\nvoid main() { debugPrintfEXT("a//b"); }'
    assert b"a//b" in glsl(printing, "comp")
    assert entry_points(glsl("\n  #version 310 es\nvoid main() {}", "vert")) == [("main", 1)]


@compiles
@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("\n\nfloat x = missing;", r"value.glsl:3: 'missing' : undeclared identifier$"),
        ('\n#include "none.h"', r"value.glsl:2: .*'none.h' is neither beside.*include=$"),
        ("#line 10 7\nfloat x = missing;", r"7:10: 'missing' : undeclared identifier$"),
        ("// only a comment", r"main.comp:3: 'VALUE' : undeclared identifier$"),
    ],
)
def test_an_error_has_its_file_and_line_and_no_other_follows(tmp_path, header, message):
    with pytest.raises(UsageValueError, match=message):
        glsl(write(tmp_path, {"main.comp": MAIN, "value.glsl": header}))


@compiles
def test_a_graphics_pipeline_takes_files(device, tmp_path):
    write(tmp_path, {"a.vert": drawing.COVER, "a.frag": drawing.fragment()})
    made = GraphicsPipeline(device, sorted(tmp_path.iterdir()), color=drawing.FLOAT)
    assert drawing.drawn(made, push=drawing.push(0.25)) == {0.25}


def test_wrong_files_raise(tmp_path):
    with pytest.raises(UsageValueError, match="cannot be read"):
        glsl(tmp_path / "none.comp")
    with pytest.raises(UsageValueError, match="suffix"):
        glsl(write(tmp_path, {"a.glsl": ""}))
    with pytest.raises(UsageValueError, match=r"pathlib.Path\('a.comp'\)"):
        glsl("a.comp")
