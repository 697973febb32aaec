"""Every `vkCmd*` of the binding as a method of `CommandBuffer`.

The binding's wrappers look at the type of every argument on every call, which takes several times
as long as the driver does. Each method here is instead compiled from the binding's function type
at its first use, so it converts only the arguments that are pointers, and takes only the steps of
tracking that its command needs.

A pointer does not keep its struct alive, and a struct that is written in the call has no owner but
the method's parameter. So each pointer gets a name of its own, and its parameter is not rebound.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from threading import get_ident
from typing import Any

from .._basics.errors import SetupError, UsageError
from .._driver import registry
from .._driver.binding import NULL, CData, ffi, vk
from .._shaders.compute import ComputeState
from .._submit.barriers import WHOLE_SIZE
from .._submit.recording import RECORDING, Recording
from .._tracking.access import access_of
from .._tracking.pins import tick
from .._tracking.raw_tracker import SUSPENDING
from .._tracking.tracked import ResourceUse
from . import draw_ranges, parameters, seen
from .binding import before_dispatch
from .bounds import Arguments

_SOURCE = """
def {name}(self, {parameters}):
    '''Record `{name}`. The arguments are those of `vulkan.{name}`, less the command buffer.'''
    recording = self._inner
    pins = recording.pins
    try:  # as `recording.run` does, which would take a second function
        pins.busy = get_ident()
        if recording.state is not RECORDING or not recording.health.alive:
            recording.check()
        pins.named_until = tick()
        {before}
        if result := (recording.table.{name} or lack("{name}"))(recording.handle, {arguments}):
            raise recording.table.error(result, "{name}")
        {after}
    except (TypeError, ValueError, IndexError, KeyError, OverflowError) as error:
        if isinstance(error, UsageError):
            raise
        raise refusal("{name}", kinds, [{parameters}], error) from None
    finally:
        pins.busy = 0
"""
# How an argument becomes what cffi takes. {0} is the parameter, and {1} its index.
_HANDLE = "_{0} = {0} if isinstance({0}, CData) else convert({0}, types[{1}])"
_BYTES = "_{0} = {0} if type({0}) is bytes else convert({0}, types[{1}])"
_NUMBERS = "_{0} = {0} if type({0}) is list else convert({0}, types[{1}])"
_POINTER = "_{0} = NULL if {0} is None else convert({0}, types[{1}])"
_SEEN = "_{0} = handle_of({0}, types[{1}])"
_BOUND = "[_{0}] = bind(recording, ({0},), access, convert)"
_BOUND_LIST = (
    "_{0} = bind(recording, {0}, access, convert) if isinstance({0}, (list, tuple)) "
    "else bind_raw(recording, {0}, types[{1}])"
)
# {1} is how many items the driver reads, and {2} has the other arguments of `check_length`.
_LENGTH = "if type(_{0}) not in SIZED or len(_{0}) < ({1}): check_length({0}, _{0}, {1}, *{2})"
_SIZE = f"if size == -1: size = {WHOLE_SIZE}"  # the binding's VK_WHOLE_SIZE, which cffi refuses

# These set state or write queries. They touch no resource, and so they need no step.
_STATE = re.compile(
    "Set(?!Event)|Bind|Push|WriteTimestamp|ResetQueryPool|(Begin|End)Query|.*Debug(Utils|Marker)"
)
_BEGINS_PASS = re.compile("BeginRender")
ENDS_PASS = re.compile("(vkCmd)?EndRender")
OUTSIDE_PASS = re.compile(
    "(vkCmd)?(Copy|Blit|Resolve|Fill|Update|Clear(Color|DepthStencil)Image|Dispatch|Build|TraceRays"
    "|ResetQueryPool|BeginRender)"
)
SCOPE = re.compile("vkCmd(Begin|End)(Query|Conditional)")
SCOPES = {"Query": "a query", "Conditional": "conditional rendering"}
_BINDS_RAW = re.compile("Bind|PushDescriptor|DrawIndirectByteCount")


def add_methods(cls: type) -> None:
    if vk:  # without a loader there is no binding, and no command buffer either
        for name in [*vars(vk), *_extensions()]:
            if name.startswith("vkCmd"):
                setattr(cls, name, _Uncompiled(name))


def _extensions() -> dict[str, Any]:
    """What makes the wrapper of each extension's command, promoted ones under their old names."""
    module = parameters.binding_module()
    return {**module._instance_ext_funcs, **module._device_ext_funcs}  # noqa: SLF001


class _Uncompiled:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, cls: type) -> Any:
        try:
            method = _compile(self._name)
        except ffi.error:  # a provisional extension, which the binding has no types for
            raise AttributeError(self._name) from None
        setattr(cls, self._name, method)
        return method.__get__(instance, cls)


def _compile(name: str) -> Callable[..., None]:
    wrapper = getattr(vk, name, None) or _extensions()[name](None)
    types = ffi.typeof(f"PFN_{name}").args[1:]
    kinds = dict(zip(list(inspect.signature(wrapper).parameters)[1:], types, strict=True))
    short = re.sub(r"^vkCmd|(KHR|EXT|AMD|NV)$", "", name)
    command = seen.COMMANDS.get(short)
    resources = {each.parameter for each in command.resources} if command else set()
    binds = short.startswith(("Bind", "Draw"))
    conversions = [
        _conversion(kind, parameter in resources, binds).format(parameter, index)
        for index, (parameter, kind) in enumerate(kinds.items())
        if kind.kind == "pointer"
    ]
    for index, (length, is_optional) in registry.POINTERS.get(name, {}).items():
        parameter, kind = list(kinds.items())[int(index)]
        details = f"{parameter} of {name}", is_optional, kind.item.kind == "void"
        conversions.append(_LENGTH.format(parameter, length.format(*kinds), details))
    if "size" in kinds and kinds["size"].cname == "uint64_t":
        conversions.append(_SIZE)
    arguments = {p: f"_{p}" if kind.kind == "pointer" else p for p, kind in kinds.items()}
    names: dict[str, Any] = dict(_NAMES, types=types, kinds=kinds)
    if command and binds:
        names["access"] = access_of(command.resources[0].use)
    elif command:
        names["uses_of"] = _uses_of(name, command, types)
        given = ", ".join(f"{p!r}: {p if p in resources else a}" for p, a in arguments.items())
        conversions.append(
            f"uses = uses_of(recording, ({', '.join(arguments.values())},), {{{given}}})"
        )
    if not command and OUTSIDE_PASS.match(short) and not short.startswith("Dispatch"):
        conversions.append(f"recording.check_outside_pass({name!r})")
    if not command and _BINDS_RAW.match(short):
        conversions.append("recording.raw_rules().note_raw_binding()")
    before, after = _steps(name, short, command is not None)
    source = _SOURCE.format(
        name=name,
        parameters=", ".join(kinds),
        before="\n        ".join([*conversions, before]),
        arguments=", ".join(arguments.values()),
        after=after,
    )
    exec(compile(source, f"<timeline.CommandBuffer.{name}>", "exec"), names)
    method: Callable[..., None] = names[name]
    method.__qualname__ = f"CommandBuffer.{name}"
    return method


def _conversion(pointer: CData, is_seen: bool, binds: bool) -> str:
    if pointer.item.cname.endswith("_T"):
        return _HANDLE if not is_seen else _BOUND if binds else _SEEN
    if is_seen:
        return _BOUND_LIST
    if pointer.item.kind == "primitive" and pointer.item.cname != "char":
        return _NUMBERS
    return _BYTES if pointer.item.kind == "void" else _POINTER


def _steps(name: str, short: str, is_seen: bool) -> tuple[str, str]:
    """The lines of tracking before and after the driver's call."""
    if short.startswith("Draw"):  # the beginning and the end of its pass count as raw calls
        check, _ = draw_ranges.STEPS.get(short) or (draw_ranges.step_of_draw(name, short), "")
        return f"{check}\n        if recording.checks_draws: recording.before_draw()", ""
    if short in draw_ranges.STEPS:
        return draw_ranges.STEPS[short]
    if short == "BindPipeline":
        return "", "recording.note_raw_pipeline(pipelineBindPoint)"
    if short == "BindShaders":
        return "", "recording.note_raw_shaders()"
    if scope := SCOPE.match(name):
        before = "" if _STATE.match(short) else "recording.raw_rules().before_raw_call()"
        return before, f"recording.bound.{scope[1].lower()}({SCOPES[scope[2]]!r})"
    if _STATE.match(short):
        return "", ""
    if short.startswith("Dispatch"):
        groups = "(groupCountX, groupCountY, groupCountZ)" if short == "Dispatch" else "None"
        before = f"dispatch(recording, {'uses[0]' if is_seen else '()'}, {groups})"
        return f"{before}; {_BEGIN_SLICE}", f"{_END_SLICE}\n        {_AFTER_COMMAND}"
    if is_seen:
        return f"perform(recording, {name!r}, *uses)", _AFTER_COMMAND
    if _BEGINS_PASS.match(short):
        flags = "_pRenderingInfo" if short == "BeginRendering" else "NULL"
        return f"begin_pass(recording, {flags})", "recording.in_pass = not recording.escaped"
    if ENDS_PASS.match(short):
        return "recording.end_pass()", "recording.raw_tracker().after_end_method()"
    unbinds = "recording.pipeline = None" if short == "ExecuteCommands" else ""
    return "recording.raw_rules().before_raw_call()", unbinds


_BEGIN_SLICE = "marks = (observer := recording.parent.observer) and observer.begin_slice(recording)"
_END_SLICE = "if marks: marks.end('dispatch', recording.compute and recording.compute[0])"
_AFTER_COMMAND = "if recording.escaped: recording.raw_rules().before_raw_call()"


def _uses_of(name: str, command: seen.Command, types: CData) -> Callable[..., Any]:
    checks = [(i, ffi.typeof(f"{t.cname}*")) for i, t in enumerate(types) if t.cname != "void *"]

    def uses_of(recording: Recording, converted: CData, arguments: Arguments) -> Any:
        for index, pointer in checks:  # cffi would refuse an argument only after it is tracked
            ffi.new(pointer, converted[index])
        return seen.uses_of(recording, name, command, arguments)

    return uses_of


def _perform(recording: Recording, name: str, uses: list[ResourceUse], raw: bool) -> None:
    recording.check_outside_pass(name)
    if not uses:
        recording.raw_tracker().before_raw_call()
    elif raw:
        recording.raw_tracker().perform_partly_seen(uses, ())
    else:
        recording.tracker.perform(uses)


def _dispatch(recording: Recording, arguments: list[ResourceUse], groups: object) -> None:
    if groups and recording.compute and isinstance(pipeline := recording.compute[0], ComputeState):
        pipeline.check_groups(groups)
    before_dispatch(recording, arguments)


def _begin_pass(recording: Recording, info: CData) -> None:
    flags = getattr(info, "flags", 0) if info else 0
    if flags & SUSPENDING:  # the submit would be too late for their barriers
        recording.use_undispatched()
    recording.raw_tracker().before_pass(flags)


def _lack(name: str) -> None:
    raise SetupError(f"the device lacks {name}: enable its extension in Device()")


_NAMES: dict[str, Any] = {
    "__name__": "timeline", "CData": vk and ffi.CData, "NULL": NULL, "RECORDING": RECORDING,
    "begin_pass": _begin_pass, "bind": seen.bind, "bind_raw": parameters.bind_raw,
    "check_length": parameters.check_length, "convert": parameters.convert, "dispatch": _dispatch,
    "get_ident": get_ident, "handle_of": parameters.handle_of, "lack": _lack, "perform": _perform,
    "ranges": draw_ranges, "refusal": parameters.refusal, "tick": tick, "UsageError": UsageError,
    "SIZED": (list, bytes),
}  # fmt: skip
