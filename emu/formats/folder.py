"""Folders of dumps, as OpenSM and ibdiagnet leave them and as `emu run --out` writes them.

A run's summary.json lists the files that the run wrote, with their digests, so that a later run can tell them from a
user's files.
"""

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from emu.base.files import Chunks, PathLike, file_set, output_path, refuse_inputs, remove_dead_drafts

SUMMARY_FILE = "summary.json"
GROUPS_FILE = "ibdiagnet2.far"
STEPS_FOLDER = "steps"
SETTINGS_FILE = f"{STEPS_FOLDER}/settings.conf"
PROCEDURE_FILE = f"{STEPS_FOLDER}/README.txt"
DUMP_FILES = (
    "fabric.net", "guid2lid", "opensm-subnet.lst", "opensm-lfts.dump", "opensm.fdbs", "opensm.mcfdbs",
    "opensm-lid-matrix.dump", "opensm-ftree-ca-order.dump", "path-sl.dump", "opensm-sl2vl.dump", "root-guids.txt",
    "compute-node-guids.txt", GROUPS_FILE,
)  # fmt: skip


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


def paths_of_run(folder: PathLike | None) -> list[Path]:
    """Every path that a run may change.

    The folder itself counts, so that a run cannot write into a folder of dumps that it has read. Later commands would
    read the new dumps in place of the site's own.
    """
    if folder is None:
        return []
    root = output_path(folder)
    return [root, root / SUMMARY_FILE, *(root / name for name in _usual_names(root))]


def write_run(
    folder: PathLike, contents: Mapping[str, Callable[[], Chunks] | None], summary: Mapping[str, Any]
) -> None:
    """Write the files of a run, and its summary. `contents` has None for a file that does not apply to this run.

    If such a file exists, it is removed, provided that an earlier run wrote it and nobody has changed it. Otherwise it
    stays, and the summary lists it in `files_left`.
    """
    root = output_path(folder)
    refuse_inputs(paths_of_run(root))
    earlier = file_lists(root)["files"]
    remove_dead_drafts(root, DUMP_FILES)
    remove_dead_drafts(root / STEPS_FOLDER)
    with file_set(root) as files:
        digests = {name: files.write(name, content()) for name, content in contents.items() if content is not None}
        stale = [name for name in _usual_names(root) if name not in digests and (root / name).exists()]
        left = [name for name in stale if not files.remove(name, earlier.get(name))]
        files.write(SUMMARY_FILE, [json.dumps({**summary, "files": digests, "files_left": left}, indent=1), "\n"])


def file_lists(folder: PathLike) -> dict[str, Any]:
    """From the folder's summary.json: the `files` that the run wrote, and the `files_left` that it found and kept."""
    path = Path(folder, SUMMARY_FILE)
    with contextlib.suppress(OSError, ValueError, RecursionError):
        match path.is_file() and json.loads(path.read_bytes()):
            case {"files": dict(digests), "files_left": list(left)}:
                return {"files": digests, "files_left": left}
    return {"files": {}, "files_left": []}


def warnings_about(folder: PathLike) -> list[str]:
    return [
        f"{Path(folder, name)} is not of this run; it stays, since emu cannot tell that it wrote it"
        for name in file_lists(folder)["files_left"]
    ]


def is_left_over(file: Path) -> bool:
    """Whether a file is older than the run that wrote the tables beside it, and so does not describe those tables."""
    if file.name not in file_lists(file.parent)["files_left"]:
        return False
    return file.stat().st_mtime_ns <= file.with_name(SUMMARY_FILE).stat().st_mtime_ns


def _usual_names(root: Path) -> list[str]:
    """The names that any run might write, and the names of the numbered drain steps that are in the folder now."""
    steps: list[Path] = []
    with contextlib.suppress(OSError):  # the writer will say what is wrong with the folder
        steps = sorted(root.glob(f"{STEPS_FOLDER}/[0-9][0-9]*.dump"))
    numbered = (f"{STEPS_FOLDER}/{step.name}" for step in steps if step.stem.isdigit())
    return [*DUMP_FILES, SETTINGS_FILE, PROCEDURE_FILE, *numbered]
