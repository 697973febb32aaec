"""The installed commands. Each runs a sample as a script, so that it finds the files beside it."""

import runpy
import sys
from functools import partial
from pathlib import Path


def run(sample: str) -> None:
    folder = Path(__file__).parent
    sys.path.insert(0, str(folder))
    runpy.run_path(str(folder / f"{sample}.py"), run_name="__main__")


triangle = partial(run, "triangle")
stream = partial(run, "stream")
particles = partial(run, "particles")
