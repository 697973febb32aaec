"""GLSL to SPIR-V, by Khronos's compiler."""

import functools
import re

from .._basics.errors import SetupError, UsageValueError, wrong_type

_STAGES = (
    *("comp", "vert", "frag", "geom", "tesc", "tese", "task", "mesh"),
    *("rgen", "rint", "rahit", "rchit", "rmiss", "rcall"),
)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_VERSION = re.compile(r"^\s*#\s*version\b", re.MULTILINE)


def glsl(source: str, stage: str) -> bytes:
    """Compiles GLSL to SPIR-V 1.5, with Khronos's `glslangValidator`.

    `stage` is "comp", "vert", "frag" or another of that program's names for a stage. Source
    without a `#version` is GLSL 4.60. An error in the source raises `UsageValueError` with its
    line number. The latest results are kept, so the same call again costs nothing.
    """
    if not isinstance(source, str):
        raise wrong_type("source", "GLSL text, as a str", source)
    if not isinstance(stage, str):
        raise wrong_type("stage", 'a name such as "comp"', stage)
    if stage not in _STAGES:
        raise UsageValueError(f"stage must be one of {', '.join(_STAGES)}, not {stage!r}")
    return _compile(source, stage)


@functools.lru_cache(maxsize=256)
def _compile(source: str, stage: str) -> bytes:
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
    source = source.removeprefix("\ufeff")  # a byte order mark, which the compiler refuses
    if not _VERSION.search(_COMMENT.sub(" ", source)):
        source = "#version 460\n#line 1\n" + source
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "shader.spv")
        # Code for Vulkan 1.3 needs features, such as maintenance4, that an adopted device may lack.
        command = [program, "--target-env", "vulkan1.2", "--stdin", "-S", stage, "-o", str(output)]
        text = source.encode(errors="replace")
        try:
            done = subprocess.run(command, input=text, capture_output=True)
        except OSError as error:
            raise SetupError(f"{program} cannot be run: {error}") from error
        if done.returncode == 0 and output.exists():
            return output.read_bytes()
    log = (done.stdout + done.stderr).decode(errors="replace")
    errors = re.findall(r"^ERROR: (?!\d+ compilation error)(.*?)\s*$", log, re.MULTILINE)
    if not errors:
        raise SetupError(f"{program} failed with status {done.returncode}: {log.strip()}")
    lines = (re.sub(r"^(?:0|stdin):(\d+):", r"line \1:", error) for error in errors)
    raise UsageValueError(f"the {stage} shader does not compile:\n" + "\n".join(lines))
