"""Frames that are collected in memory, and saved as an animation with Pillow."""

import argparse
from pathlib import Path

import PIL.Image
import PIL.ImageOps
from tqdm import tqdm
from window import picture


class Animation:
    RATE = 25  # frames a second. A GIF counts in hundredths of a second.

    def __init__(self) -> None:
        self.frames: list[tuple[bytearray, tuple[int, int], int]] = []

    def add(self, pixels: bytearray, extent: tuple[int, int], image_format: int) -> None:
        self.frames.append((pixels, extent, image_format))

    def save(self, path: Path) -> None:
        """If the window was resized, all frames are fitted to the size of the first."""
        if not self.frames:
            raise OSError("no animation was saved: the window was never visible")
        _, size, _ = self.frames[0]
        pictures = []
        for _ in tqdm(range(len(self.frames)), "converting", leave=False, disable=None):
            pictures.append(PIL.ImageOps.fit(picture(*self.frames.pop(0)), size))
        if path.suffix.lower() == ".gif":
            # Pillow's own choice of 256 colours would lose the rare ones, and flicker.
            palette = pictures[0].quantize(method=PIL.Image.Quantize.MAXCOVERAGE, kmeans=1)
            pictures = [each.quantize(palette=palette) for each in pictures]
        print(f"Saving {len(pictures)} frames as {path}", flush=True)
        first, *rest = pictures
        first.save(path, save_all=True, append_images=rest, duration=1000 // self.RATE, loop=0)


def animation_file(text: str) -> Path:
    """For argparse, so that a bad name is found before the frames are drawn and not after."""
    path = Path(text)
    if path.suffix.lower() not in (".gif", ".png", ".webp"):
        raise argparse.ArgumentTypeError(f"{text!r} does not end in .gif, .png or .webp")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {str(path.parent)!r}")
    return path
