"""The operations of reduce and allreduce."""

import numpy as np

from emu.base.errors import UsageError
from emu.collectives.names import require_name
from emu.collectives.program import Array, Operation


def _first(lower: Array, higher: Array) -> Array:
    return np.where(lower != 0, lower, higher)


OPERATIONS = {
    "sum": Operation(np.add),
    "prod": Operation(np.multiply),
    "min": Operation(np.minimum),
    "max": Operation(np.maximum),
    "band": Operation(np.bitwise_and),
    "bor": Operation(np.bitwise_or),
    "bxor": Operation(np.bitwise_xor),
    "first": Operation(_first, commutative=False),
}
"""`first` keeps the value of the lowest rank at which it is not zero."""


def as_operation(operation: str | Operation) -> Operation:
    if isinstance(operation, str):
        return OPERATIONS[require_name(operation, OPERATIONS, "operation")]
    if not isinstance(operation, Operation):
        raise UsageError("op is a name, or a function wrapped as emu.Operation(function, commutative=...)")
    return operation
