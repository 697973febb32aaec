"""Compiles each shader once, for all workers, child processes and runs.

The script in this folder goes in front of the compiler on the PATH, so the library runs unchanged.
"""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

FOLDER = Path(__file__).parent
BUILD = FOLDER.parent.parent / "build" / "kept-shaders"
COMPILER = "TIMELINE_TEST_COMPILER"


def install():
    compiler = shutil.which("glslangValidator")
    can_run = compiler and os.name == "posix" and shutil.which("sha256sum")
    if COMPILER in os.environ or not can_run:
        return
    version = subprocess.run([compiler, "--version"], capture_output=True, check=True).stdout
    script = (FOLDER / "glslangValidator").read_bytes()
    results = BUILD / hashlib.sha256(version + script).hexdigest()[:12]
    results.mkdir(parents=True, exist_ok=True)
    os.environ[COMPILER], os.environ["TIMELINE_TEST_SHADERS"] = compiler, str(results)
    os.environ["PATH"] = f"{FOLDER}{os.pathsep}{os.environ['PATH']}"


def path_without():
    """A PATH on which the real compiler comes first."""
    return os.environ["PATH"].replace(f"{FOLDER}{os.pathsep}", "")
