"""The folder of a hunt's finds. A find is the script `seed_N.py`, with any files in the folder `seed_N`.

A hidden record holds the digest of each file that a hunt wrote. A find that still fits it gives way to the next hunt.
Any other is the user's, and stays whole.
"""

import contextlib
import json
import re
from collections.abc import Container, Mapping
from pathlib import Path

from emu.base.errors import OutputError
from emu.base.files import PathLike, as_output_error, file_set, is_as_written, output_path, remove_dead_drafts
from emu.base.inputs import announce_outputs
from emu.base.text import first_few

RECORD_FILE = ".finds.json"
_SCHEMA = 1
_FIND = re.compile(r"seed_(-?[0-9]+)(?:\.py|/.+|)", re.DOTALL)


class Finds:
    """Make it before the hunt, which it refuses if a file of the user's stands where one of `seeds` would go."""

    def __init__(self, folder: PathLike, seeds: Container[int]) -> None:
        self.folder = output_path(folder)
        self._seeds = seeds
        with as_output_error(self.folder):
            self._earlier = self._own_files()
        announce_outputs(self.folder / RECORD_FILE, *(self.folder / name for name in self._earlier))

    def replace(self, finds: Mapping[int, Mapping[str, bytes]]) -> list[str]:
        """Put these in the place of the earlier hunt's. Each seed has its files by name. Returns warnings."""
        with as_output_error(self.folder):
            # The user may have edited a find meanwhile, and another hunt may have added its own.
            stale = {name: digest for name, digest in self._own_files().items() if name in self._earlier}
            for seed, contents in finds.items():
                self._change({name: stale.pop(name) for name in list(stale) if _seed_of(name) == seed}, contents)
            if stale:
                self._change(stale, {})
            others = [names[0] for seed, names in self._names_by_seed().items() if seed not in finds]
        return [f"{self.folder} also holds files that this hunt did not write: {first_few(others)}"] * bool(others)

    def _change(self, stale: Mapping[str, str], contents: Mapping[str, bytes]) -> None:
        record = {name: digest for name, digest in self._record().items() if name not in stale}
        with file_set(self.folder) as files:
            for name, digest in stale.items():
                files.remove(name, digest)
            record |= {name: files.write(name, [content]) for name, content in contents.items()}
            files.write(RECORD_FILE, [json.dumps({"schema": _SCHEMA, "files": record}, indent=1), "\n"])
        if not record:
            (self.folder / RECORD_FILE).unlink()
        for folder in sorted({folder for name in stale for folder in Path(name).parents[:-1]}, reverse=True):
            with contextlib.suppress(OSError):  # it is not empty
                (self.folder / folder).rmdir()

    def _own_files(self) -> dict[str, str]:
        """The files of the finds that nobody has changed or added to, with their digests."""
        record = self._record()
        own: dict[str, str] = {}
        for seed, names in self._names_by_seed().items():
            foreign = [name for name in names if not is_as_written(self.folder / name, record.get(name))]
            if not foreign:
                own |= {name: record[name] for name in names}
            elif seed in self._seeds:
                raise OutputError(
                    f"{self.folder / foreign[0]} was edited, or is not known to be emu's, and stands where a find of"
                    f" seed {seed} would go; move it away, or give the hunt another folder"
                )
        return own

    def _names_by_seed(self) -> dict[int, list[str]]:
        remove_dead_drafts(self.folder)
        found: dict[int, list[str]] = {}
        for entry in sorted(self.folder.glob("seed_*"), reverse=True):  # a script comes before its folder
            if (seed := _seed_of(entry.name)) is not None:
                for path in _files_in(entry):
                    found.setdefault(seed, []).append(path.relative_to(self.folder).as_posix())
        return dict(sorted(found.items()))

    def _record(self) -> dict[str, str]:
        with contextlib.suppress(OSError, ValueError, RecursionError):
            match json.loads((self.folder / RECORD_FILE).read_bytes()):
                case {"schema": schema, "files": dict(digests)} if schema == _SCHEMA:
                    return digests
        return {}


def _seed_of(name: str) -> int | None:
    return int(match[1]) if (match := _FIND.fullmatch(name)) else None


def _files_in(path: Path) -> list[Path]:
    """A link is not followed. What Python caches when a find is run is no edit."""
    if path.is_symlink() or not path.is_dir():
        return [path]
    remove_dead_drafts(path)
    return [file for entry in sorted(path.iterdir()) if entry.name != "__pycache__" for file in _files_in(entry)]
