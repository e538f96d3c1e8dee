"""The check that a public function was given a loaded fabric or loaded tables, and not the name of a file."""

from emu.base.errors import UsageError

_LOADERS = {  # by name, so that a caller with no tables does not import numpy
    "Fabric": "emu.load_fabric(source) reads a file or a spec",
    "Tables": "emu.load_tables(path, fabric) reads a dump",
}


def require_loaded(kind: type, /, **arguments: object) -> None:
    """Require each argument to be a `kind`: Fabric or Tables. The slip is easy, as other calls take file names."""
    for name, value in arguments.items():
        if not isinstance(value, kind):
            raise UsageError(
                f"{name} must be an emu.{kind.__name__}, not a {type(value).__name__}; {_LOADERS[kind.__name__]}"
            )
