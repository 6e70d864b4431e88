"""This machine's processor."""

from jitkit import _native
from jitkit.artifact import Artifact
from jitkit.cpu import machine
from jitkit.cpu.loader import LoadedObject
from jitkit.target import Target


def current() -> int:
    return 0


def target(number: int) -> Target:
    return Target("cpu", "cpu")


def model(number: int) -> str:
    return f"CPU {machine.host().cpu}"


def load(number: int, artifact: Artifact) -> object:
    code = LoadedObject(artifact.binary, _native.cpu_helpers())
    return _native.cpu_load(code.entry, code, artifact)


def synchronize(number: int | None) -> None:
    """A launch on the CPU has finished by the time it returns."""
