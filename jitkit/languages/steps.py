"""Where a language keeps the steps that the builds of several variants share.

The cache registers itself here. Until it has, nothing is kept.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from jitkit.languages import File

Step = Callable[[], tuple[bytes, Sequence[File] | None]]
"""Returns a result and the files that shaped it, or None for them if it must not be kept."""


class Keeper:
    def result(self, key: str, roots: Sequence[Path], step: Step) -> bytes:
        """Runs the step, unless it has run with this key and its files have not changed since.

        A step may itself ask for results and folders.
        """
        return step()[0]

    def room(self) -> int:
        """The most bytes that a folder may have."""
        return 0

    def folder(
        self,
        key: str,
        roots: Sequence[Path],
        files: Sequence[File],
        fill: Callable[[Path], None],
        is_sound: Callable[[Path], bool],
    ) -> Path | None:
        """The folder for this key and the files' present contents, or None if it cannot be had.

        `fill` may raise OSError, and the folder is then dropped.
        """
        return None


keeper = Keeper()


def keep_with(chosen: Keeper) -> None:
    global keeper
    keeper = chosen
