"""Atomic operations on arrays of numbers. The codes are libfabric's."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from emu.base.errors import PacketError, UsageError

Array: TypeAlias = NDArray[Any]
AtomicName: TypeAlias = Literal[
    "min", "max", "sum", "prod", "lor", "land", "bor", "band", "lxor", "bxor", "read", "write",
    "cswap", "cswap_ne", "cswap_le", "cswap_lt", "cswap_ge", "cswap_gt", "mswap",
]  # fmt: skip

_NAMES: tuple[str, ...] = get_args(AtomicName)
_DATATYPES = [
    np.dtype(f"<{code}") for code in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "c8", "c16")
]

_COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "min": np.minimum,
    "max": np.maximum,
    "sum": np.add,
    "prod": np.multiply,
    "lor": np.logical_or,
    "land": np.logical_and,
    "bor": np.bitwise_or,
    "band": np.bitwise_and,
    "lxor": np.logical_xor,
    "bxor": np.bitwise_xor,
    "read": lambda old, operand: old,
    "write": lambda old, operand: operand,
}
_SWAP_IF: dict[str, Callable[[Array, Array], Array]] = {
    "cswap": np.equal,
    "cswap_ne": np.not_equal,
    "cswap_le": np.less_equal,
    "cswap_lt": np.less,
    "cswap_ge": np.greater_equal,
    "cswap_gt": np.greater,
}
_BITWISE = ("bor", "band", "bxor", "mswap")
_ORDERING = ("min", "max", "cswap_le", "cswap_lt", "cswap_ge", "cswap_gt")


def encode_atomic(name: str, operands: Array, compare: Array | None) -> tuple[tuple[int, int], bytes]:
    """Return the codes of the datatype and the operation, and the payload."""
    datatype = operands.dtype.newbyteorder("<")
    if name not in _NAMES:
        raise UsageError(f"an atomic is one of {', '.join(_NAMES)}, not {name!r}")
    if datatype not in _DATATYPES or not _applies(name, datatype):
        raise UsageError(f"there is no atomic {name} on {operands.dtype}")
    if (compare is None) != (name in _COMBINE):
        raise UsageError(f"the atomic {name} {'needs' if compare is None else 'takes no'} compare values")
    payload = operands.astype(datatype).tobytes()
    if compare is not None:
        if compare.size != operands.size:
            raise UsageError(f"{operands.size} operands need as many compare values, not {compare.size}")
        payload += compare.astype(datatype).tobytes()
    return (_DATATYPES.index(datatype), _NAMES.index(name)), payload


def apply_atomic(codes: tuple[int, int], old: bytes, payload: bytes) -> bytes:
    """Return what the target's bytes become."""
    datatype_code, operation_code = codes
    if datatype_code >= len(_DATATYPES) or operation_code >= len(_NAMES):
        raise PacketError(f"there is no atomic with datatype {datatype_code} and operation {operation_code}")
    datatype = _DATATYPES[datatype_code]
    name = _NAMES[operation_code]
    expected_bytes = len(old) * (1 if name in _COMBINE else 2)
    if len(old) % datatype.itemsize or len(payload) != expected_bytes or not _applies(name, datatype):
        raise PacketError(f"{len(payload)} bytes are not an atomic {name} on {len(old)} bytes of {datatype}")
    target = np.frombuffer(old, datatype)
    operand, compare = np.split(np.frombuffer(payload, datatype), [target.size])
    with np.errstate(all="ignore"):
        if name in _COMBINE:
            new = _COMBINE[name](target, operand)
        elif name in _SWAP_IF:
            new = np.where(_SWAP_IF[name](compare, target), operand, target)
        else:  # mswap: `compare` is a mask of the bits to replace
            new = operand & compare | target & ~compare
    return new.astype(datatype).tobytes()


def _applies(name: str, datatype: np.dtype[Any]) -> bool:
    return datatype.kind in ("iu" if name in _BITWISE else "iuf" if name in _ORDERING else "iufc")
