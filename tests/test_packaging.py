"""The package, installed outside the checkout."""

import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, python

pytestmark = pytest.mark.once


@pytest.mark.window
@pytest.mark.skipif(sys.platform == "win32", reason="commands are not scripts there")
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_the_installed_commands_run(display, tmp_path, source):
    def pip(*arguments):
        done = python("-m", "pip", *arguments, "--no-deps", "--no-build-isolation", "--no-index")
        assert done.returncode == 0, done.stderr

    copy, site = tmp_path / "copy", tmp_path / "site"
    generated = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, copy, ignore=generated)
    if source == "wheel":
        pip("wheel", copy, "--wheel-dir", tmp_path)
        pip("install", *tmp_path.glob("*.whl"), "--target", site)
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
        for step in (["init"], ["add", "."], ["commit", "-m", "copy"]):
            subprocess.run(["git", *identity, *step], cwd=copy, check=True, capture_output=True)
        pip("install", f"git+{copy.as_uri()}", "--target", site)
    shutil.rmtree(copy)
    assert {path.name for path in site.iterdir() if not path.suffix} == {"bin", "timeline"}
    assert (site / "timeline/py.typed").exists()
    assert len(list(site.rglob("*.spv"))) == len(list((ROOT / "samples").rglob("*.spv")))
    for command, flags, words in (
        ("timeline-triangle", ["--frames=3"], "3 frames"),
        ("timeline-stream", ["--batches=2", "--mib=1"], "match NumPy"),
        ("timeline-particles", ["--frames=2", "--particles=100", "--size=64x48"], "2 frames"),
    ):
        done = python(site / "bin" / command, *flags, cwd=tmp_path, PYTHONPATH=str(site))
        assert words in done.stdout, done.stderr
