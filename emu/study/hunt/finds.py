"""Saves a hunt's finds. A find is the script `seed_N.py`, with its evidence and its files in the folder `seed_N`.

The script runs from any working folder: what exists only in memory is written beside it, and paths are made absolute.


The *record*, a hidden file, holds the digest of each file that a hunt wrote. The next hunt removes a find whose files
all still match the record. A find with an edited or added file belongs to the user, and none of its files is touched.
"""

import contextlib
import inspect
import json
import os
import pickle
import re
import sys
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import cloudpickle  # type: ignore[import-untyped]

from emu.base.errors import OutputError, UsageError
from emu.base.files import (
    PathLike,
    announce_outputs,
    as_output_error,
    file_set,
    is_as_written,
    output_path,
    remove_dead_drafts,
)
from emu.base.text import first_few
from emu.fabric.model import Node
from emu.fabric.spec import is_spec
from emu.formats.fabrics import ibnetdiscover
from emu.formats.settings.lists import ListedSwitches
from emu.scenario.config.options import FILE_OPTIONS, ORDER_OPTIONS, checked_params
from emu.scenario.config.setup import FabricSource
from emu.scenario.faults.calls import Code
from emu.scenario.faults.draws import Targets
from emu.study.hunt.script import Plan, script_text
from emu.study.hunt.trial import Bench, Trial
from emu.study.inputs import with_whole_path

RECORD_FILE = ".finds.json"
_SCHEMA = 1
_FIND = re.compile(r"seed_(-?[0-9]+)(?:\.py|/.+|)", re.DOTALL)
_BETWEEN_PATHS = re.compile(r"""^-\w|[\s=:;,'"]""")
"""What may stand beside a path within one word of a command, as in `-Ffile` or `--config=file`."""


class Finds:
    """The folder of finds. Open it before the hunt: it raises if a user's file has the name of a seed's find."""

    def __init__(self, folder: PathLike, seeds: Container[int]) -> None:
        self.folder = output_path(folder)
        self._seeds = seeds
        with as_output_error(self.folder):
            self._earlier = self._own_files()
        announce_outputs(self.folder / RECORD_FILE, *(self.folder / name for name in self._earlier))

    def replace(self, finds: Mapping[int, Mapping[str, bytes]]) -> list[str]:
        """Replace the earlier hunt's finds. `finds` has the contents of each seed's files. Returns warnings."""
        with as_output_error(self.folder):
            # The user may have edited a find meanwhile, and another hunt may have added its own.
            stale = {name: digest for name, digest in self._own_files().items() if name in self._earlier}
            for seed, contents in finds.items():
                self._change({name: stale.pop(name) for name in list(stale) if _seed_of(name) == seed}, contents)
            if stale:
                self._change(stale, {})
            others = [names[0] for seed, names in self._names_by_seed().items() if seed not in finds]
        return [f"{self.folder} also holds files that this hunt did not write: {first_few(others)}"] if others else []

    def _change(self, stale: Mapping[str, str], contents: Mapping[str, bytes]) -> None:
        """Remove the `stale` files, write new ones, and update the record, all in one step."""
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
    """The files at or below a path, following no link. What Python caches when a find is run is left out."""
    if path.is_symlink() or not path.is_dir():
        return [path]
    remove_dead_drafts(path)
    return [file for entry in sorted(path.iterdir()) if entry.name != "__pycache__" for file in _files_in(entry)]


def script_name(seed: int) -> str:
    return f"seed_{seed}.py"


def files_of_find(
    source: FabricSource, bench: Bench, targets: Targets, given: Mapping[str, Any], plan: Plan, trial: Trial
) -> dict[str, bytes]:
    """The files of one find, by their names in the hunt's folder. `given` are the options as the user gave them."""
    from_spec = isinstance(source, str) and is_spec(source) and not os.path.isfile(source)  # noqa: PTH113 (as load_fabric)
    given = {name: value for name, value in given.items() if value is not None}
    for name in ORDER_OPTIONS:
        if isinstance(listed := bench.options.get(name), ListedSwitches):  # otherwise it is a rule, such as `guid`
            given[name] = _order_in_script(given[name], listed, targets)
    folder = f"seed_{plan.seed}"
    contents = {f"{folder}/{name}": content for name, content in trial.evidence.items()}
    # The find's own folder has a script too, so that it can be handed on.
    for script, way_to_folder in {f"{folder}/scenario.py": "", script_name(plan.seed): f"{folder}/"}.items():
        files = _Files(way_to_folder)
        options = {name: _literal(files, name, value) for name, value in given.items()}
        if not from_spec or bench.served or targets.manager != bench.fabric.default_manager_port():
            options["manager_at"] = targets.port(targets.manager)
        if _names_files_here(given.get("command", ())) or "cwd" in given:
            options["cwd"] = str(Path(given.get("cwd", "")).absolute())
        if from_spec:
            place = repr(source)
        else:
            place = files.add("fabric.net", "".join(ibnetdiscover.write(bench.fabric)).encode(errors="replace"))
        text = script_text(
            plan,
            f"emu.load_fabric({place})",
            options,
            invariants=[_code(files, f"invariant_{at}", each) for at, each in enumerate(bench.invariants, 1)],
            served=bench.served,
            failure=trial.failure or "",
        )
        contents |= {f"{folder}/{name}": content for name, content in files.contents.items()}
        contents[script] = text.encode(errors="replace")
    return contents


@attrs.define
class _Files:
    """The files that a script needs, in the folder of its find."""

    way_to_folder: str
    """The path from the script to that folder: empty, or ending in a slash."""
    contents: dict[str, bytes] = attrs.Factory(dict)

    def add(self, name: str, content: bytes) -> str:
        """Returns a Python expression for the file's path."""
        self.contents[name] = content
        return f"Path(__file__).parent.joinpath({self.way_to_folder + name!r})"


def _order_in_script(given: object, listed: ListedSwitches, targets: Targets) -> object:
    """An order's file stays a file. Any other order, such as `a,b,c` or one from a pipe, is written out as a list."""
    if isinstance(given, str | os.PathLike) and os.path.isfile(given):  # noqa: PTH113 (Path raises on a long name)
        return str(Path(given).resolve())
    return (*(targets.name(targets.fabric.nodes[guid]) for guid in listed), *listed.last_words)


def _literal(files: _Files, name: str, value: Any) -> Any:
    """The value of an option, in a form whose `repr` is Python that works in any folder."""
    if name in ("engine", "manager"):
        return _code(files, name, value)
    if name == "command":
        program, *arguments = map(str, value)
        return [str(Path(program).absolute()) if os.sep in program else program, *arguments]
    if name in FILE_OPTIONS and isinstance(value, str | os.PathLike):
        return str(Path(value).resolve())
    if name == "params":
        return checked_params(value)
    if isinstance(value, Node):
        return value.guid
    if isinstance(value, Mapping):
        return {_literal(files, "", key): item for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(_literal(files, "", item) for item in value)
    return value


def _code(files: _Files, name: str, code: Any) -> Any:
    """How a script names a user's function: as `FILE.py:FUNCTION` if it can, or else by loading a pickle."""
    if not callable(code):
        return with_whole_path(code)
    if reference := _reference(code):
        return reference
    try:
        pickled = cloudpickle.dumps(code)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(f"{code!r} cannot be saved with a script ({error}); give it as FILE.py:FUNCTION") from error
    return Code(f"pickle.loads({files.add(f'{name}.pickle', pickled)}.read_bytes())")


def _reference(function: Any) -> str | None:
    """A function as `FILE.py:FUNCTION`. None if it has no such name, or if FILE is the user's main program."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    if not inspect.isfunction(function) or module is None or module.__name__ == "__main__":
        return None
    source = getattr(module, "__file__", None) or ""
    named = source.endswith(".py") and getattr(module, function.__name__, None) is function
    return f"{Path(source).resolve()}:{function.__name__}" if named else None


def _names_files_here(command: Sequence[object]) -> bool:
    """Whether a command names a file by a relative path. If not, it may run in any folder, or on another machine."""
    parts = (part for word in command for part in (str(word), *_BETWEEN_PATHS.split(str(word))))
    return any(part and not os.path.isabs(part) and os.path.lexists(part.partition(os.sep)[0]) for part in parts)  # noqa: PTH117
