"""A failed plan as a script that runs from any folder, with the files that it needs beside it."""

import inspect
import os
import pickle
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from emu.base.errors import UsageError
from emu.fabric.model import Fabric, Node
from emu.fabric.spec import is_spec
from emu.formats.fabrics import ibnetdiscover
from emu.scenario.faults.calls import Code
from emu.scenario.faults.picking import Targets
from emu.scenario.options import FILE_OPTIONS, ORDER_OPTIONS
from emu.scenario.params import checked_params
from emu.scenario.setup import FabricSource
from emu.study.hunt.plan import Plan
from emu.study.hunt.script import script_text
from emu.study.hunt.trial import Ground, Trial

_BETWEEN_PATHS = re.compile(r"""^-\w|[\s=:;,'"]""")


def script_name(seed: int) -> str:
    return f"seed_{seed}.py"


def files_of_find(
    source: FabricSource, ground: Ground, targets: Targets, given: Mapping[str, Any], plan: Plan, trial: Trial
) -> dict[str, bytes]:
    """By their names in the hunt's folder. The find's own folder has a script too, so that it can be handed on."""
    from_spec = isinstance(source, str) and is_spec(source) and not os.path.isfile(source)  # noqa: PTH113 (as load_fabric)
    folder = f"seed_{plan.seed}"
    contents = {f"{folder}/{name}": content for name, content in trial.evidence.items()}
    for script, way_to_folder in {f"{folder}/scenario.py": "", script_name(plan.seed): f"{folder}/"}.items():
        files = _Files(way_to_folder)
        options = {name: _literal(files, name, value) for name, value in given.items() if value is not None}
        if not from_spec or ground.served or targets.manager != ground.fabric.default_manager_port():
            options["manager_at"] = targets.port(targets.manager)
        if _names_files_here(given.get("command") or ()) or "cwd" in given:
            options["cwd"] = str(Path(given.get("cwd") or "").absolute())
        place = repr(source) if from_spec else files.add("fabric.net", _dump_of(ground.fabric))
        text = script_text(
            plan,
            f"emu.load_fabric({place})",
            options,
            invariants=[_code(files, f"invariant_{at}", each) for at, each in enumerate(ground.invariants, 1)],
            served=ground.served,
            failure=trial.failure or "",
        )
        contents |= {f"{folder}/{name}": content for name, content in files.contents.items()}
        contents[script] = text.encode(errors="replace")
    return contents


class _Files:
    """Those that a script needs, in the folder of its find."""

    def __init__(self, way_to_folder: str) -> None:
        self._way_to_folder = way_to_folder
        self.contents: dict[str, bytes] = {}

    def add(self, name: str, content: bytes) -> str:
        """Returns Python for the file's path."""
        self.contents[name] = content
        return f"Path(__file__).parent.joinpath({self._way_to_folder + name!r})"


def _names_files_here(command: Sequence[object]) -> bool:
    """A command that names none may run in any folder, and so on another machine."""
    parts = (part for word in command for part in (str(word), *_BETWEEN_PATHS.split(str(word))))
    return any(part and not os.path.isabs(part) and os.path.lexists(part.partition(os.sep)[0]) for part in parts)  # noqa: PTH117


def _pickled(function: object) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(function)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"{function!r} cannot be saved with a script ({error}); give it as FILE.py:FUNCTION"
        ) from error
    return pickled


def _dump_of(fabric: Fabric) -> bytes:
    return "".join(ibnetdiscover.write(fabric)).encode(errors="replace")


def _code(files: _Files, name: str, code: Any) -> Any:
    """Of a function, or of a name such as `FILE.py:FUNCTION`."""
    if callable(code):
        return _reference(code) or Code(f"pickle.loads({files.add(name + '.pickle', _pickled(code))}.read_bytes())")
    return with_whole_path(code)


def with_whole_path(code: Any) -> Any:
    """Anything but `FILE.py:FUNCTION` stays as it is."""
    source, _, function = code.rpartition(":") if isinstance(code, str) else ("", "", "")
    return f"{Path(source).resolve()}:{function}" if source.endswith(".py") else code


def _literal(files: _Files, name: str, value: Any) -> Any:
    if name in ("engine", "manager"):
        return _code(files, name, value)
    if name == "command":
        program, *arguments = map(str, value)
        return [str(Path(program).absolute()) if os.sep in program else program, *arguments]
    names_file = name in FILE_OPTIONS or (name in ORDER_OPTIONS and value not in ("discovery", "guid", "random"))
    if names_file and isinstance(value, str | os.PathLike):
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


def _reference(function: Any) -> str | None:
    """`FILE.py:FUNCTION`, unless it has no such name, or loading the file would start the user's program again."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    if not inspect.isfunction(function) or module is None or module.__name__ == "__main__":
        return None
    source = getattr(module, "__file__", None) or ""
    named = source.endswith(".py") and getattr(module, function.__name__, None) is function
    return f"{Path(source).resolve()}:{function.__name__}" if named else None
