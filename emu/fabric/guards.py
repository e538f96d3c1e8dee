"""The check of what a public function is given as a fabric or as tables."""

from emu.base.errors import UsageError

_LOADERS = {  # by name, so that a caller with no tables does not import numpy
    "Fabric": "emu.load_fabric(source) reads a file or a spec",
    "Tables": "emu.load_tables(path, fabric) reads a dump",
}


def require_loaded(kind: type, /, **arguments: object) -> None:
    """`kind` is Fabric or Tables. Other calls take a file or a spec in their place, so the slip is an easy one."""
    for name, value in arguments.items():
        if not isinstance(value, kind):
            raise UsageError(
                f"{name} must be an emu.{kind.__name__}, not a {type(value).__name__}; {_LOADERS[kind.__name__]}"
            )
