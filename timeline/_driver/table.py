"""Tables of entry points: the fast path to the driver, and the seam where tests inject faults.

The binding's wrappers cost more than the driver and turn every result but success into an
exception, so calls go through bare function pointers and results are checked here.
"""

import functools
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from .._basics.errors import OutOfMemoryError, ResultError
from .._basics.health import Health
from .binding import NULL, CData, ffi, vk

NOT_READY = 1
TIMEOUT = 2
OUT_OF_MEMORY = (-1, -2)
DEVICE_LOST = -4
SUBOPTIMAL = 1000001003
OUT_OF_DATE = -1000001004


@functools.cache
def entry_points(*first_parameters: str) -> list[str]:
    """The names of the binding's entry points whose first parameter has one of these types."""
    kinds = set(map(ffi.typeof, first_parameters))
    types = (name for name in ffi.list_types()[0] if name.startswith("PFN_vk"))
    return [each.removeprefix("PFN_") for each in types if kinds & set(ffi.typeof(each).args[:1])]


def result_error(result: int, call: str) -> ResultError:
    name = ffi.typeof("VkResult").elements.get(result, "an unknown VkResult")
    kind = OutOfMemoryError if result in OUT_OF_MEMORY else ResultError
    return kind(f"{call} failed with {name} ({result})", result, call)


@functools.cache
def _structure_type(kind: str) -> int:
    words = re.sub("(?<=.)([A-Z])", r"_\1", kind).upper()
    return int(ffi.typeof("VkStructureType").relements[f"VK_STRUCTURE_TYPE_{words}_CREATE_INFO"])


class Table:
    """One attribute per entry point. An entry point is falsy if its extension is not enabled."""

    def __init__(
        self, handle: CData, look_up: Callable[[CData, bytes], CData], names: Iterable[str]
    ) -> None:
        self.handle = handle
        for name in names:
            setattr(self, name, ffi.cast(f"PFN_{name}", look_up(handle, name.encode())))

    if TYPE_CHECKING:  # a real __getattr__ would slow every attribute down

        def __getattr__(self, name: str) -> CData: ...

    def error(self, result: int, call: str) -> ResultError:
        return result_error(result, call)

    def call(self, name: str, *arguments: object) -> int:
        """Call an entry point and raise if it fails. Returns its success code."""
        result: int = getattr(self, name)(*arguments) or 0  # some entry points return nothing
        if result < 0:
            raise self.error(result, name)
        return result

    def get(self, name: str, kind: str, *arguments: object) -> CData:
        """Call an entry point whose last argument receives one `kind`."""
        out = ffi.new(f"{kind}*")
        self.call(name, *arguments, out)
        return out[0]

    def create(self, name: str, kind: str, info: CData) -> CData:
        """Call a `vkCreate*`. `info` is one of the binding's structs."""
        return self.get(name, kind, self.handle, ffi.addressof(info), NULL)

    def make(self, kind: str, *fields: object) -> CData:
        """Call `vkCreate<kind>`. The fields fill its create info, from `pNext` on."""
        info = ffi.new(f"Vk{kind}CreateInfo*", (_structure_type(kind), *fields))
        return self.get(f"vkCreate{kind}", f"Vk{kind}", self.handle, info, NULL)

    def array(self, name: str, kind: str, *arguments: object) -> CData:
        """Call an entry point that lists things. Keep the array while using its structs."""
        count = ffi.new("uint32_t*")
        while True:
            self.call(name, *arguments, count, NULL)
            items = ffi.new(f"{kind}[]", count[0])
            if self.call(name, *arguments, count, items) == 0 and count[0] == len(items):
                return items


class DeviceTable(Table):
    """A device's entry points. Once any call reports a loss, the device stays lost."""

    def __init__(self, handle: CData, health: Health) -> None:
        names = entry_points("VkDevice", "VkQueue", "VkCommandBuffer")
        super().__init__(handle, vk.lib.vkGetDeviceProcAddr, names)
        # The regions of a copy are declared as `void*`, so that cffi takes them as bytes.
        kind = "void(*)(VkCommandBuffer, VkBuffer, VkBuffer, uint32_t, void*)"
        self.vkCmdCopyBuffer: CData = ffi.cast(kind, self.vkCmdCopyBuffer)
        self._health = health
        self._lasting: list[tuple[str, CData]] = []

    def make_lasting(self, kind: str, *fields: object) -> CData:
        """`make` an object that is destroyed with the device."""
        self._lasting.append((kind, handle := self.make(kind, *fields)))
        return handle

    def destroy_lasting(self) -> None:
        while self._lasting:
            kind, handle = self._lasting.pop()
            getattr(self, f"vkDestroy{kind}")(self.handle, handle, NULL)

    def error(self, result: int, call: str) -> ResultError:
        """Of a submit's failures, only running out of memory promises that nothing has changed."""
        error = result_error(result, call)
        lost = result == DEVICE_LOST or (call == "vkQueueSubmit2" and result not in OUT_OF_MEMORY)
        return self._health.lose(str(error), result, call) if lost else error
