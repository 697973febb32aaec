"""Builds the driver in this folder, and puts it in front of the lavapipe that is in use."""

import hashlib
import json
import os
import platform
import subprocess
import tempfile
from pathlib import Path

import pytest

SOURCES = Path(__file__).parent
BUILD = SOURCES.parent.parent / "build" / "three-queues"
LAVAPIPE = "THREE_QUEUES_LAVAPIPE"
# The loader unloads a driver with its last instance, though a leaked device still has threads.
FLAGS = ["-O2", "-Wall", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-Wl,-z,nodelete"]


def in_use():
    return LAVAPIPE in os.environ


def install():
    """Make it the only driver of this process and its children."""
    if in_use():
        return
    library, api_version = find_lavapipe()
    os.environ["VK_DRIVER_FILES"] = os.environ["VK_ICD_FILENAMES"] = str(build(api_version))
    os.environ[LAVAPIPE] = library


def manifests():
    """Those that the loader would read, in its order."""
    chosen = os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES")
    shares = os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share"
    usual = [f"{folder}/vulkan/icd.d" for folder in ["/etc", *shares.split(":")]]
    for path in map(Path, chosen.split(":") if chosen else usual):
        yield from sorted(path.glob("*.json")) if path.is_dir() else [path]


def find_lavapipe():
    """Its library and its Vulkan version."""
    names = ("lvp_icd.json", f"lvp_icd.{platform.machine()}.json")
    for manifest in manifests():
        if manifest.name in names and manifest.exists():
            driver = json.loads(manifest.read_text())["ICD"]
            library = driver["library_path"]
            if "/" in library:  # a bare name is left to the dynamic linker
                library = str(manifest.parent.absolute() / library)
            return library, driver["api_version"]
    raise pytest.UsageError("--queues=3 needs lavapipe (in Debian, mesa-vulkan-drivers)")


def build(api_version):
    """Returns the manifest. Its folder is named for all that goes in, so it is never stale."""
    inputs = [api_version, *FLAGS, *(path.read_text() for path in sorted(SOURCES.glob("*.[ch]")))]
    folder = BUILD / hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:12]
    manifest = folder / "manifest.json"
    if not manifest.exists():
        folder.mkdir(parents=True, exist_ok=True)
        driver = {"library_path": "./driver.so", "api_version": api_version}
        # Two runs may build at once, so each file appears whole, and the manifest last.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            library, draft = Path(scratch, "driver.so"), Path(scratch, manifest.name)
            compile_to(library)
            draft.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
            library.replace(folder / library.name)
            draft.replace(manifest)
    return manifest


def compile_to(library):
    command = [os.environ.get("CC", "gcc"), *FLAGS, *SOURCES.glob("*.c"), "-ldl", "-o", library]
    try:
        subprocess.run(command, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        needs = "a C compiler and Vulkan's headers (in Debian, gcc, libc6-dev and libvulkan-dev)"
        raise pytest.UsageError(f"--queues=3 needs {needs}: {error}") from None
