"""Calls each `vkCmd*` method and the binding's function alike, and compares what the driver gets.

The arguments are made from the function's C type, as source code. They are thus written in the
call, as in a program, and nothing but the method keeps them alive. A callback stands in for the
driver and follows every pointer. Run with freed memory poisoned, it sees any that dangles.
"""

import inspect
import itertools
from types import SimpleNamespace
from unittest.mock import patch

import vulkan as vk
from helpers import table_of
from vulkan import _vulkan as binding
from vulkan import ffi

import timeline
from timeline._driver.registry import POINTERS

EXTENSIONS = binding._instance_ext_funcs | binding._device_ext_funcs
CHAINED = ffi.typeof("VkMemoryBarrier*")  # what each pNext points to
DATA_SIZE = 8  # behind any other `void*`
POISONED = str(0xA5A5A5A5)
# The ways to write a pointer, and the number of items behind it.
LENGTHS = {"struct": 1, "list": 2, "array": 4, "none": 1}


def is_handle(kind):
    return kind.kind == "pointer" and kind.item.cname.endswith("_T")


def is_struct(kind):
    return kind.kind in ("struct", "union")


def fields_of(kind):
    return kind.fields[:1] if kind.kind == "union" else kind.fields


class Writer:
    """Writes arguments in one of the forms of `LENGTHS`. Neighbouring values differ."""

    def __init__(self, form):
        self.form, self.length = form, LENGTHS[form]
        self.numbers = itertools.cycle(range(1, 128))

    def argument(self, name, kind, is_optional):
        to_numbers = kind.kind == "pointer" and kind.item.kind == "primitive"
        if self.form == "none" and (is_handle(kind) or (to_numbers and is_optional)):
            return "None"
        if self.form == "list" and kind.cname == "void *":
            return f"as_data({self.data()})"
        if self.form == "list" and is_handle(kind):
            return str(next(self.numbers))
        return self.value(name, kind, nested=False)

    def value(self, name, kind, nested=True):
        number = next(self.numbers)
        if is_handle(kind):
            return f"ffi.cast({kind.cname!r}, {number})"
        if kind.kind == "pointer":
            return self.pointer(name, kind.item, nested)
        if kind.kind == "array":
            return self.items(kind.item, kind.length, nested)
        if is_struct(kind):
            # The binding copies a struct into another, and loses what the original pointed to.
            return f"keep({self.struct(kind)})" if nested else self.struct(kind)
        if kind.kind == "enum" and name != "samples":
            return str(sorted(kind.elements)[number % len(kind.elements)])
        if name == "firstBinding":
            return "1"
        if name == "stride":  # that of `vkCmdDrawMulti*` leads through its list
            return "4"
        if name.endswith("Count") or name == "samples":
            return str(self.length)
        if name in ("size", "dataSize"):
            return str(DATA_SIZE)
        return str(number + 0.5 if kind.cname in ("float", "double") else number)

    def pointer(self, name, item, nested):
        if name == "pNext":
            return f"vk.VkMemoryBarrier(srcAccessMask={next(self.numbers)})"
        if item.kind == "void":
            return f"ffi.new('char[]', {self.data()})"
        if item.cname == "char":
            return repr(f"text {next(self.numbers)}")
        if is_struct(item) and self.length == 1:
            return self.struct(item)
        if self.form == "array" and (item.kind != "pointer" or is_handle(item)):
            return f"ffi.new('{item.cname}[]', {self.items(item, self.length, nested=True)})"
        return self.items(item, self.length, nested)

    def items(self, kind, count, nested):
        return f"[{', '.join(self.value('', kind, nested) for _ in range(count))}]"

    def struct(self, kind):
        fields = [
            f"{name}={self.value(name, field.type)}"
            for name, field in fields_of(kind)
            if name != "sType"
        ]
        return f"vk.{kind.cname.split()[-1]}({', '.join(fields)})"

    def data(self):
        return repr(bytes(itertools.islice(self.numbers, DATA_SIZE)))


def read(value, kind, length, name=""):
    """All that a driver could reach from the value, as plain Python."""
    if is_struct(kind):
        return {n: read(getattr(value, n), field.type, length, n) for n, field in fields_of(kind)}
    if kind.kind == "array":
        return [read(item, kind.item, length) for item in value]
    if kind.kind != "pointer":
        return value
    if is_handle(kind) or not value:
        return int(ffi.cast("uintptr_t", value))
    if name == "pNext":
        return read(ffi.cast(CHAINED, value), CHAINED, 1)
    if kind.item.kind == "void":
        return list(ffi.unpack(ffi.cast("uint32_t*", value), DATA_SIZE // 4))
    if kind.item.cname == "char":
        return ffi.string(value)
    return [read(value[index], kind.item, length) for index in range(length)]


def compare(device, name, kind, form):
    @ffi.callback(kind)
    def driver(*values):
        received.append(
            [read(*pair, LENGTHS[form]) for pair in zip(values, kind.args, strict=True)]
        )
        return None if kind.result.kind == "void" else vk.VK_SUCCESS

    def call(source, **names):
        eval(source, {"vk": vk, "ffi": ffi, "keep": lambda x: kept.append(x) or x, **names})

    received, kept, writer = [], [], Writer(form)
    function = getattr(vk, name, None) or EXTENSIONS[name](driver)
    parameters = zip(inspect.signature(function).parameters, kind.args, strict=True)
    pointers = POINTERS.get(name, {})
    if any(writer.length < int(length) for length, _ in pointers.values() if length.isdigit()):
        return
    arguments = ", ".join(
        writer.argument(*pair, pointers.get(str(index), ("", True))[1])
        for index, pair in enumerate(list(parameters)[1:])
    )
    with device.graphics.begin() as commands:
        handle = commands.handle  # so that anything may be bound
        with patch.object(table_of(device), name, driver):
            call(f"commands.{name}({arguments})", commands=commands, as_data=bytearray)
    with patch.object(binding, "lib", SimpleNamespace(**{name: driver})):
        call(f"f(handle, {arguments})", f=function, handle=handle, as_data=ffi.from_buffer)
    ours, theirs = received
    assert POISONED not in str(theirs), f"the binding itself loses a part of {arguments}"
    assert ours == theirs, f"{name}({arguments})\ngave {ours}\nand not {theirs}"


def main():
    with timeline.Device() as device:
        for name in sorted(name for name in {*vars(vk), *EXTENSIONS} if name.startswith("vkCmd")):
            try:
                kind = ffi.typeof(f"PFN_{name}")
            except ffi.error:  # a provisional extension, which the binding has no types for
                assert not hasattr(timeline.CommandBuffer, name)
                continue
            print(name, flush=True)
            for form in LENGTHS:
                compare(device, name, kind, form)


if __name__ == "__main__":
    main()
