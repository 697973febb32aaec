"""GLSL to SPIR-V, by Khronos's compiler.

The compiler never reads the program's files. Each call reads them afresh, and the compiler gets
copies whose `#include` lines name one another. So the copies are all that a result depends on, and
a result that is kept for them cannot be stale.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .._basics.errors import SetupError, UsageValueError, wrong_type

FilePath = str | os.PathLike[str]

_STAGES = (
    *("comp", "vert", "frag", "geom", "tesc", "tese", "task", "mesh"),
    *("rgen", "rint", "rahit", "rchit", "rmiss", "rcall"),
)
_COMMENT = r"//.*\n|/\*(?:[^*]|\*(?!/))*\*/"
_VERSION = re.compile(rf"(?:\s|{_COMMENT})*(#[ \t]*version\b[\w \t]*)")
# Comments and strings match too, so that no `#include` is found inside them.
_INCLUDE = re.compile(rf'#[ \t]*include[ \t]*["<](.+?)[">]|{_COMMENT}|".*?"')
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)
_COPY = "timeline_file_"  # and its index: the name of a copy, and of the macro that guards it


def glsl(
    source: FilePath,
    stage: str | None = None,
    *,
    defines: Mapping[str, object] | None = None,
    include: FilePath | Iterable[FilePath] = (),
) -> bytes:
    """Compiles GLSL to SPIR-V, with Khronos's `glslangValidator`.

    `source` is text, or the `Path` of a file. `stage` is "comp", "vert", "frag" or another of that
    program's names for a stage; by default, the file's suffix. `defines` are macros with their
    values. `#include` looks beside the including file, or for text in the current directory, and
    then in the folders of `include`. Source without a `#version` is GLSL 4.60.

    An error in the source raises `UsageValueError` with its file and line. The latest results are
    kept, so the compiler runs again only if the source or an included file has changed.
    """
    if not isinstance(source, str | os.PathLike):
        raise wrong_type("source", "GLSL text, or the Path of a file", source)
    path = "" if isinstance(source, str) else os.fspath(source)
    if isinstance(source, str) and stage_of(source) and not re.search(r"[\n;{]", source):
        raise UsageValueError(f"a str is GLSL text: give a file as pathlib.Path({source!r})")
    stage = _checked_stage(stage_of(path) if stage is None else stage)
    paths, texts = [path], [source if isinstance(source, str) else _read(path)]
    _copy_includes(paths, texts, [*_folders(include), os.path.dirname(path)])
    texts[0] = _with_header(texts[0], _macros(defines))
    return _compile(stage, tuple(paths), tuple(texts))


def stage_of(path: str) -> str | None:
    """As in `blur.comp` or `blur.comp.glsl`."""
    suffix = os.path.splitext(path.lower().removesuffix(".glsl"))[1][1:]
    return suffix if suffix in _STAGES else None


def _checked_stage(stage: object) -> str:
    if not isinstance(stage, str | None):
        raise wrong_type("stage", 'a name such as "comp"', stage)
    if stage is None or stage not in _STAGES:
        reason = f"not {stage!r}" if stage else "unless the suffix of a file gives it"
        raise UsageValueError(f"stage must be one of {', '.join(_STAGES)}, {reason}")
    return stage


def _folders(include: Any) -> list[str]:
    is_list = isinstance(include, Iterable) and not isinstance(include, str)
    try:
        return list(map(os.fsdecode, include if is_list else [include]))
    except TypeError:
        raise wrong_type("include", "a folder or a list of folders", include) from None


def _macros(defines: Mapping[str, object] | None) -> str:
    if not isinstance(defines, Mapping | None):
        raise wrong_type("defines", "a dict from names to values", defines)
    lines = ""
    for name, value in (defines or {}).items():
        text = "" if value is None else {"True": "1", "False": "0"}.get(str(value), str(value))
        if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, ]*\))?", str(name)) or "\n" in text:
            raise UsageValueError(f"{name!r}: {value!r} in defines is no name with one line")
        lines += f"#define {name} {text}\n"
    return lines


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except (OSError, ValueError) as error:
        raise UsageValueError(f"the shader cannot be read: {error}") from error


def _copy_includes(paths: list[str], texts: list[str], folders: list[str]) -> None:
    """Add each file that could be included. A missing file is an error only if the compiler meets
    its line, which may be behind an `#if`."""
    indices: dict[str, int] = {}

    def renamed(folder: str, line: re.Match[str]) -> str:
        if line[1] is None:
            return line[0]
        places = (os.path.join(each, line[1].replace("\\", "/")) for each in (folder, *folders))
        if (path := next(filter(os.path.isfile, places), None)) is None:
            return f'#error {_COPY}missing "{line[1]}"'
        if (index := indices.setdefault(os.path.realpath(path), len(paths))) == len(paths):
            paths.append(path)
            texts.append(_read(path))
        return f'#include "{_COPY}{index}"'

    for index, text in enumerate(texts):  # the list grows meanwhile
        # The compiler refuses a byte order mark, and the no-break spaces of a web page.
        text = text.removeprefix("\ufeff").replace("\xa0", " ")
        text = _INCLUDE.sub(functools.partial(renamed, os.path.dirname(paths[index])), text)
        # The guard gives `#pragma once` its meaning, and ends a cycle, which hangs the compiler.
        guard, again = f"{_COPY}{index}", "" if _ONCE.search(text) else f"#undef {_COPY}{index}\n"
        guarded = f"#ifndef {guard}\n#define {guard}\n#line 1\n{text}\n{again}#endif\n"
        texts[index] = guarded if index else text


def _with_header(text: str, macros: str) -> str:
    """The version moves to the first line, where GLSL ES wants it."""
    version = "#version 460"
    if found := _VERSION.match(text):
        version, text = found[1], text[: found.start(1)] + text[found.end() :]
    includes = "#extension GL_GOOGLE_include_directive : enable\n" * (_COPY in text)
    return f"{version}\n{includes}{macros}#line 1\n{text}"


@functools.lru_cache(maxsize=256)
def _compile(
    stage: str, paths: tuple[str, ...], texts: tuple[str, ...], vulkan: str = "1.2"
) -> bytes:
    """Code for Vulkan 1.3 needs features that an adopted device may lack, so it comes second."""
    # Imported late: these are slow to load, and a program that brings SPIR-V needs none of them.
    import shutil
    import subprocess
    import tempfile
    from pathlib import Path

    program = shutil.which("glslangValidator") or shutil.which("glslang")
    if program is None:
        raise SetupError(
            "glsl() needs the program glslangValidator, which is not on the PATH: install "
            "glslang-tools (Debian, Ubuntu), glslang (Fedora, Arch, Homebrew) or the Vulkan SDK"
        )
    with tempfile.TemporaryDirectory() as folder:
        for index, text in enumerate(texts):
            Path(folder, f"{_COPY}{index}").write_bytes(text.encode(errors="replace"))
        options = ["--target-env", f"vulkan{vulkan}", "-S", stage, "-o", "out.spv", f"{_COPY}0"]
        try:
            command = [os.path.abspath(program), *options]
            done = subprocess.run(command, cwd=folder, capture_output=True)
        except OSError as error:
            raise SetupError(f"{program} cannot be run: {error}") from error
        if done.returncode == 0 and Path(folder, "out.spv").exists():
            return Path(folder, "out.spv").read_bytes()
    log = (done.stdout + done.stderr).decode(errors="replace")
    if "for current targeted SPIR-V version" in log and vulkan == "1.2":
        return _compile(stage, paths, texts, "1.3")
    # The compiler stops at its first error, and any further errors are only that error's effects.
    if first := re.search(r"^ERROR: (.*(?:\n {4}.*)*)", log, re.MULTILINE):
        what = paths[0] or f"the {stage} shader"
        raise UsageValueError(f"{what} does not compile:\n{_reworded(first[1], paths)}")
    raise SetupError(f"{program} failed with status {done.returncode}: {log.strip()}")


def _reworded(error: str, paths: tuple[str, ...]) -> str:
    def place(found: re.Match[str]) -> str:
        path = paths[int(found[1] or 0)]
        return f"{path}:{found[2]}:" if path else f"line {found[2]}:"

    if missing := re.search(f"'#error' : {_COPY}missing (.*\\S)", error):
        cure = "is neither beside the including file nor in a folder of include="
        error = f"{error[: missing.start()]}{missing[1]!r} {cure}"
    error = re.sub("'\ufffd+'", "a character that is not ASCII", error)
    return re.sub(rf"^(?:\S*{_COPY}(\d+)|0):(\d+):", place, error).strip()
