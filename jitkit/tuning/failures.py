"""Classifies a candidate's error as fatal, transient or lasting, and reports that none won."""

from collections.abc import Collection, Mapping

from jitkit.errors import ArgumentError, Error, LaunchError
from jitkit.tuning.history import Measurement

# After one of these, every later call on the device fails until the process ends.
_FATAL = {
    "CUDA_ERROR_ASSERT",
    "CUDA_ERROR_HARDWARE_STACK_ERROR",
    "CUDA_ERROR_ILLEGAL_ADDRESS",
    "CUDA_ERROR_ILLEGAL_INSTRUCTION",
    "CUDA_ERROR_INVALID_ADDRESS_SPACE",
    "CUDA_ERROR_INVALID_PC",
    "CUDA_ERROR_LAUNCH_FAILED",
    "CUDA_ERROR_LAUNCH_TIMEOUT",
    "CUDA_ERROR_MISALIGNED_ADDRESS",
    "CUDA_ERROR_TENSOR_MEMORY_LEAK",
    "hipErrorAssert",
    "hipErrorIllegalAddress",
    "hipErrorLaunchFailure",
    "hipErrorLaunchTimeOut",
}
# The driver gives these for the same binary and launch settings every time.
_REFUSALS = {
    "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE",
    "CUDA_ERROR_INVALID_CLUSTER_SIZE",
    "CUDA_ERROR_INVALID_VALUE",
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
    "hipErrorCooperativeLaunchTooLarge",
    "hipErrorInvalidConfiguration",
    "hipErrorInvalidValue",
    "hipErrorLaunchOutOfResources",
}


def from_driver(call: str, name: str) -> LaunchError:
    error = LaunchError(f"{call} failed with {name}.")
    error.driver_error = name
    return error


def is_fatal(error: BaseException | None) -> bool:
    """Whether a kernel's fault has ended the device's context."""
    return isinstance(error, LaunchError) and error.driver_error in _FATAL


def is_transient(error: BaseException | None, *, has_run: bool) -> bool:
    """Whether the cause lay in the machine's state, such as a lack of memory or disk space.

    A fatal error that came before the candidate ran is some other kernel's.
    """
    if isinstance(error, LaunchError) and error.driver_error:
        return error.driver_error not in _REFUSALS and not (has_run and is_fatal(error))
    if isinstance(error, MemoryError | OSError):
        return True
    return error is not None and is_transient(error.__cause__, has_run=has_run)


def why_no_winner(tried: Mapping[str, Measurement], errors: Collection[Exception]) -> Exception:
    listed = "\n".join(
        f"  {label}: {each.failure or each.departure or 'the first output'}"
        for label, each in tried.items()
    )
    if not all(each.failure for each in tried.values()):
        return Error(
            "the candidates' outputs disagree, and there is no majority. Pass reference=, "
            f"widen rtol= or atol=, or name in compare= the outputs that should agree.\n{listed}"
        )
    are_alike = len(errors) == len(tried) and len(set(map(str, errors))) == 1
    if are_alike and isinstance(first := next(iter(errors)), ArgumentError):
        return first  # The call itself is at fault.
    kinds = {type(error) for error in errors if isinstance(error, Error)}
    kind = kinds.pop() if len(kinds) == 1 else LaunchError
    return kind(f"all {len(tried)} candidates failed.\n{listed}")
