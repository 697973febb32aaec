"""Whether the elements of an array are those of an image's format. A copy converts nothing."""

from __future__ import annotations

import functools
import re
import struct

from .._basics.errors import UsageValueError
from .formats import Texel

_KINDS = {"uint": "BHILQNP", "int": "bhilqn", "float": "efdg", "bool": "?"}
_KIND_OF = {code: kind for kind, codes in _KINDS.items() for code in codes}
_UNTYPED = "xcsp"  # padding, characters and strings of bytes


def check_elements(view: memoryview, texel: Texel, what: str) -> None:
    """Flat bytes suit every format: they are how a program says that it knows the layout."""
    found = _elements_in(view.format, view.itemsize)
    if found.issubset(texel.elements) or (view.ndim <= 1 and view.format.lstrip("@=<>!") == "B"):
        return
    raise UsageValueError(
        f"{what} holds {' and '.join(sorted(found))}, but {texel.name} takes "
        f"{' or '.join(texel.elements)}, and a copy converts nothing: use that type, or pass the "
        "bytes as they are with array.reshape(-1).view('uint8')"
    )


@functools.lru_cache(256)
def _elements_in(layout: str, itemsize: int) -> frozenset[str]:
    """NumPy's names for the numbers in a buffer's format string, as PEP 3118 defines it."""
    codes = "".join(layout.split(":")[::2])  # field names stand between colons
    found, order = set(), "@"
    for code in re.findall(r"[@=<>!^a-zA-Z?]", codes):
        if code in "@=<>!^":
            order = "@" if code in "@^" else "="
        elif code in _KIND_OF:
            found.add(_name(code, order))
        elif code not in _UNTYPED + "TZ":  # a struct, and a complex number of two floats
            found.add(f"the type {code!r}")
    # ctypes describes a union or a packed struct as one byte, whatever its size.
    return frozenset() if codes == "B" and itemsize > 1 else frozenset(found)


def _name(code: str, order: str) -> str:
    if code in "?g":
        return "bool" if code == "?" else "longdouble"
    size = struct.calcsize(code if code in "nNP" else order + code)
    return f"{_KIND_OF[code]}{8 * size}"
