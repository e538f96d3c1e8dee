"""A folder of dumps, as OpenSM, ibdiagnet or `emu run --out` leaves it."""

import os
from pathlib import Path

from emu.base.files import PathLike


def is_folder(path: PathLike) -> bool:
    return path != "-" and os.path.isdir(path)  # noqa: PTH112 (Path raises on a name that is too long)


class Folder:
    """The files in a folder, less the hidden ones. With no `path` there are none."""

    def __init__(self, path: Path | None) -> None:
        try:
            found = [] if path is None else sorted(path.iterdir())
        except OSError:  # a file can be readable in a folder that cannot be listed
            found = []
        self.files = [file for file in found if not file.name.startswith(".") and os.path.isfile(file)]  # noqa: PTH113

    def find(self, *patterns: str) -> Path | None:
        """Try the glob patterns in order, and return the first file, plain or gzipped, that matches."""
        wanted = (pattern + end for pattern in patterns for end in ("", ".gz"))
        return next((file for pattern in wanted for file in self.files if file.match(pattern)), None)
