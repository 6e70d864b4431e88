"""The exceptions that jitkit raises."""

from collections.abc import Sequence


class Error(Exception):
    """The base of every jitkit error."""

    __module__ = "jitkit"


class CompileError(Error):
    """A compiler rejected the kernel."""

    __module__ = "jitkit"


class ArgumentError(Error, TypeError):
    """An argument or option is not what the kernel needs."""

    __module__ = "jitkit"


class LaunchError(Error):
    """The device could not load or run the kernel."""

    __module__ = "jitkit"

    driver_error: str | None = None
    """The driver's name for the failure, such as "CUDA_ERROR_OUT_OF_MEMORY", if it reported it."""
    is_assertion = False
    """Whether an assertion failed in a kernel that the CPU ran."""


class UnsupportedError(Error):
    """The kernel is valid, but uses something that this target lacks."""

    __module__ = "jitkit"


class SanitizerError(Error):
    """A checked launch found a bad access or a race."""

    __module__ = "jitkit"

    kind: str | None = None
    """The kind of fault, such as "race", as `jk.sanitize(ignore=...)` takes it."""
    place: str | None = None
    """The file and line of the fault, if it is inside a kernel."""
    other_place: str | None = None
    """The other side of a race, or the operation that was not waited for."""
    _faults: tuple["SanitizerError", ...] = ()

    @property
    def faults(self) -> tuple["SanitizerError", ...]:
        """Each fault that `keep_going` collected, or else this error alone."""
        return self._faults or (self,)

    @staticmethod
    def of(faults: Sequence["SanitizerError"], message: str) -> "SanitizerError":
        """Returns one error for several faults, with the fields of the first."""
        error, first = SanitizerError(message), faults[0]
        error.kind, error.place, error.other_place = first.kind, first.place, first.other_place
        error._faults = tuple(faults)
        return error


class FailedAssertion(SanitizerError, LaunchError):
    """Triton's `device_assert` failed under the sanitizer. Outside it, that is a `LaunchError`."""

    is_assertion = True
