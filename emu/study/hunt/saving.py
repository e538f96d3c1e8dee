"""A failed plan as a script that runs from any folder, with the files that it needs beside it."""

import inspect
import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from emu.base.errors import UsageError
from emu.fabric.model import Fabric, Node
from emu.fabric.spec import is_spec
from emu.formats.fabrics import ibnetdiscover
from emu.scenario.options import FILE_OPTIONS, ORDER_OPTIONS
from emu.scenario.params import checked_params
from emu.scenario.setup import FabricSource
from emu.study.hunt.plan import Code, Plan
from emu.study.hunt.script import script_text
from emu.study.hunt.targets import Targets


def script_name(seed: int) -> str:
    return f"seed_{seed}.py"


def files_of_find(
    source: FabricSource, fabric: Fabric, targets: Targets, given: Mapping[str, Any], command: Sequence[str],
    plan: Plan, reason: str,
) -> dict[str, bytes]:  # fmt: skip
    """The script and what it needs, by their names in the hunt's folder."""
    files = _Files(plan.seed)
    options = {name: _literal(files, name, value) for name, value in given.items() if value is not None}
    from_spec = isinstance(source, str) and is_spec(source) and not os.path.isfile(source)  # noqa: PTH113 (as load_fabric)
    if not from_spec or command:
        options["manager_at"] = targets.port(targets.manager)
    place = repr(source) if from_spec else files.add("fabric.net", _dump_of(fabric))
    script = script_text(plan, f"emu.load_fabric({place})", options, command, reason)
    return {**files.contents, script_name(plan.seed): script.encode(errors="replace")}


class _Files:
    """Those in the folder of one find."""

    def __init__(self, seed: int) -> None:
        self._folder = f"seed_{seed}"
        self.contents: dict[str, bytes] = {}

    def add(self, name: str, content: bytes) -> str:
        """Returns Python for the file's path."""
        place = f"{self._folder}/{name}"
        self.contents[place] = content
        return f"Path(__file__).parent.joinpath({place!r})"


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


def _literal(files: _Files, name: str, value: Any) -> Any:
    if name in ("engine", "manager") and callable(value):
        return _reference(value) or Code(f"pickle.loads({files.add(name + '.pickle', _pickled(value))}.read_bytes())")
    if name in ("engine", "manager") and ".py:" in str(value):
        source, _, function = value.rpartition(":")
        return f"{Path(source).resolve()}:{function}"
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
