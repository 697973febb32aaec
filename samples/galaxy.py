"""What the particle sample shows, in NumPy alone: the starting values, a sprite and a camera.

The galaxy's radius is about 1, and so is the planet's, each in a space of its own.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Random = np.random.Generator
SCALARS = ("size", "spikes", "radius", "angle", "height", "speed", "pull", "lag")
PARTICLE = np.dtype(  # orbits.comp says what each field means
    [("place", "f4", 4), ("colour", "f4", 3), ("opacity", "f4"), *((n, "f4") for n in SCALARS)]
)
CAMERA_BYTES = 144  # as in camera.glsl
WARM, BLUE, PINK = (1.0, 0.62, 0.3), (0.22, 0.45, 1.0), (1.0, 0.16, 0.36)


def in_galaxy(count: int) -> int:
    """How many of the particles belong to the galaxy. The rest go round the planet."""
    return count * 7 // 10


def particles(count: int) -> Array:
    """In the order of drawing, so that dust darkens only what comes before it."""
    random = np.random.default_rng(7)
    shares = {sky: 0.015, haze: 0.04, old_stars: 0.28, clusters: 0.2, nebulae: 0.015, dust: 0.08}
    parts = [make(random, int(count * share)) for make, share in shares.items()]
    parts.append(bulge(random, in_galaxy(count) - sum(map(len, parts))))
    return np.concatenate([*parts, ring(random, count - in_galaxy(count))])


def group(radius: Array, angle: Array, **fields: Any) -> Array:
    result = np.zeros(len(radius), PARTICLE)
    fields = {"radius": radius, "angle": angle, "speed": orbital_speed(radius)} | fields
    for name, values in fields.items():
        result[name] = values
    return result


def orbital_speed(radius: Array) -> Array:
    return 0.06 / (radius + 0.15)


def around(random: Random, count: int) -> Array:
    return random.uniform(0, math.tau, count)


def blend(first: Any, second: Any, share: Array) -> Array:
    share = np.clip(share, 0, 1)[:, None]
    return np.asarray((1 - share) * first + share * second)


def brightness(random: Random, count: int, spread: float) -> Array:
    """Most are faint and a few are bright."""
    return random.lognormal(0, spread, (count, 1))


def sky(random: Random, count: int) -> Array:
    height, light = random.uniform(-1, 1, count), brightness(random, count, 1.2)
    colour = blend(WARM, BLUE, random.random(count)) + 0.3
    return group(
        9 * np.sqrt(1 - height**2), around(random, count), height=9 * height, speed=0,
        colour=colour * light**0.5, size=0.07 * light[:, 0] ** 0.7, spikes=1,
    )  # fmt: skip


def haze(random: Random, count: int) -> Array:
    radius = random.gamma(2.6, 0.19, count)
    colour = blend(WARM, BLUE, radius * 2.4 - 0.3) * 0.028 * np.exp(-(radius**3))[:, None]
    return group(radius, around(random, count), colour=colour, size=0.16, pull=0.45)


def old_stars(random: Random, count: int) -> Array:
    radius = random.gamma(2.4, 0.19, count)
    colour = blend(WARM, BLUE, radius * 1.5 + random.normal(0, 0.3, count)) + 0.1
    return group(
        radius, around(random, count), height=random.normal(0, 0.018, count),
        colour=colour * brightness(random, count, 0.9) * 0.16, size=0.007, pull=0.4,
    )  # fmt: skip


def clumps(random: Random, count: int, members: int, width: float) -> Array:
    """Each keeps together, since its members have one speed."""
    centres = count // members + 1
    which = random.integers(centres, size=count)
    centre = (0.16 + 1.0 * random.beta(1.7, 2.2, centres))[which]
    offsets = random.normal(0, width, (3, count)) * random.uniform(0.4, 1.6, centres)[which]
    angle = around(random, centres)[which] + 1.6 * offsets[1] / centre
    return group(centre + offsets[0], angle, height=offsets[2] / 2, speed=orbital_speed(centre))


def clusters(random: Random, count: int) -> Array:
    stars = clumps(random, count, 14, 0.015)
    stars["colour"] = np.add(BLUE, 0.06) * brightness(random, count, 1.1) * 0.4
    stars["size"], stars["pull"], stars["lag"] = 0.007, 0.75, -0.08
    return stars


def nebulae(random: Random, count: int) -> Array:
    clouds = clumps(random, count, 5, 0.007)
    clouds["colour"] = brightness(random, count, 0.8) * PINK * 0.42
    clouds["size"], clouds["pull"] = random.uniform(0.006, 0.025, count), 0.9
    return clouds


def dust(random: Random, count: int) -> Array:
    clouds = clumps(random, count, 3, 0.012)
    clouds["radius"] = clouds["radius"] * 0.9 - 0.06
    clouds["colour"], clouds["opacity"] = (0.004, 0.0013, 0.0004), 0.16
    clouds["size"], clouds["pull"], clouds["lag"] = random.uniform(0.01, 0.055, count), 0.7, 0.3
    return clouds


def bulge(random: Random, count: int) -> Array:
    x, y, z = random.normal(0, 1, (3, count)) * random.gamma(2, 0.03, count)
    soft = random.random(count) < 0.12
    colour = np.add(WARM, 0.05) * np.where(soft, 0.02, 0.13)[:, None]
    size = np.where(soft, 0.14, 0.007)
    return group(np.hypot(x, y), np.arctan2(y, x), height=0.6 * z, colour=colour, size=size)


def ring(random: Random, count: int) -> Array:
    """Steps of the golden angle spread them evenly."""
    radius = np.linspace(1.35, 2.2, count)
    angle = np.arange(count) * math.pi * (3 - math.sqrt(5)) % math.tau
    bands = np.interp(radius, np.linspace(1.35, 2.2, 16), random.uniform(0.3, 1, 16))
    colour = blend((1.0, 0.62, 0.36), (0.6, 0.66, 0.85), radius - 1.3) * bands[:, None]
    radius += 0.1 * (radius > 1.88)  # a gap
    return group(radius, angle, speed=0.25, colour=0.3 * colour, opacity=0.5, size=0.0055)


def sprite() -> Array:
    """64 by 64 texels, with a soft dot in the first channel and a spiked star in the second."""
    x, y = np.abs(np.meshgrid(*[np.linspace(-1, 1, 64)] * 2))
    distance = np.hypot(x, y)
    fade = np.clip(1 - distance**2, 0, 1)
    star = np.exp(-((7 * distance) ** 2)) + 0.3 * np.exp(-40 * np.minimum(x, y) - 2 * distance)
    return np.asarray(255 * np.dstack([fade**3, star * fade]).clip(0, 1), np.uint8)


def turn(first: int, second: int, angle: float) -> Array:
    """The rotation that takes one axis towards another."""
    matrix = np.eye(4)
    matrix[first, first] = matrix[second, second] = math.cos(angle)
    matrix[second, first], matrix[first, second] = math.sin(angle), -math.sin(angle)
    return matrix


def camera(seconds: float, extent: tuple[int, ...]) -> Array:
    """It looks along z, with y down. The scene sways a little, which shows its depth."""
    sway = math.sin(seconds / 5)
    galaxy = turn(0, 1, -0.38) @ turn(1, 2, -0.98 + 0.15 * sway)
    galaxy[:3, 3] = -0.13, -0.14, 2.5
    planet = turn(0, 1, 0.3) @ turn(1, 2, -1.27 + 0.06 * sway) * 0.105
    planet[:, 3] = 0.33 + 0.03 * sway, 0.25, 1.2, 1
    width, height = extent
    focus = 1.3 * min(height, width * 0.75)  # in pixels
    lens = 2 * focus / width, 2 * focus / height, focus, 0
    return np.concatenate([galaxy.T.flat, planet.T.flat, lens], dtype=np.float32)
