"""Every exception of the library. Misuse is kept apart from failures of the driver."""


class TimelineError(Exception):
    """Base of all the errors below."""


class UsageError(TimelineError):
    """The call breaks a rule. The driver has not seen it, and everything is still usable."""


class UsageTypeError(UsageError, TypeError):
    """An argument has the wrong type."""


class UsageValueError(UsageError, ValueError):
    """An argument is out of range."""


class DestroyedObjectError(UsageError):
    """The object was used after `destroy()`."""


class LiveChildrenError(UsageError):
    """A device or instance was destroyed before the objects made from it."""


class DeadlockError(UsageError):
    """The call could never finish, or would block inside the driver."""


class ResultError(TimelineError):
    """A Vulkan call failed. `result` is the `VkResult` and `call` the entry point's name."""

    def __init__(self, message: str, result: int = 0, call: str = "") -> None:
        super().__init__(message)
        self.result = result
        self.call = call


class DeviceLostError(ResultError):
    """The device is lost for good. All that is left to do is to destroy its objects."""


class OutOfMemoryError(ResultError):
    """The host or the GPU ran out of memory. The call had no effect and may be tried again."""


class SetupError(TimelineError):
    """The machine lacks a loader, driver, layer, display or feature."""


def wrong_type(what: str, expected: str, got: object) -> UsageTypeError:
    return UsageTypeError(f"{what} must be {expected}, not {type(got).__name__}")
