"""Specs: a generated fabric in one word, such as `torus:6x6,shuffle=ports,seed=3,cut=2`."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from emu.base.errors import InputError, LimitError, UsageError
from emu.base.limits import MAX_SPEC_CHARS
from emu.fabric import generators
from emu.fabric.model import Fabric

SPEC_EXAMPLES = "torus:5x8x6, mesh:4x4, fattree:radix=36,levels=3, rails:64, dragonfly:9 or irregular:switches=20"

_FLAGS = {"1": True, "yes": True, "true": True, "0": False, "no": False, "false": False}


def _number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,20}", text):
        raise ValueError("a whole number")
    return int(text)


def _numbers(text: str) -> list[int]:
    try:
        return [_number(part.strip()) for part in re.split("[x\N{MULTIPLICATION SIGN}]", text)]
    except ValueError:
        raise ValueError("whole numbers joined by x, such as 4x4") from None


def _one_or_each(text: str) -> int | list[int]:
    numbers = _numbers(text)
    return numbers[0] if len(numbers) == 1 else numbers


def _flags(text: str) -> bool | list[bool]:
    flags = [_FLAGS[part] for part in text.split("x") if part in _FLAGS]
    if len(flags) != text.count("x") + 1:
        raise ValueError("yes or no, or a 1 or 0 for each dimension, such as 1x0")
    return flags[0] if len(flags) == 1 else flags


def _whole_numbers(*names: str) -> dict[str, Callable[[str], Any]]:
    return dict.fromkeys(names, _number)


class _Shape(NamedTuple):
    generate: Callable[..., Fabric]
    options: Mapping[str, Callable[[str], Any]]
    """Each option's parser, whose ValueError says what it takes. The first option may be given without its name."""
    needs_first: bool = True


_COMMON: dict[str, Callable[[str], Any]] = {
    "seed": _number,
    "cut": _number,
    "drop": _number,
    "shuffle": lambda text: "all" if text in ("both", "ports+guids", "guids+ports") else text,
    "guids": str,
    "width": lambda text: _number(text.removesuffix("x")),
    "speed": str,
}
_GRID = {"dims": _numbers, "hosts": _number, "parallel": _one_or_each, "wrap": _flags}
_TREE = {"radix": _number, "levels": _number, "down": _numbers, "up": _one_or_each, "parallel": _one_or_each}
_SHAPES = {
    "torus": _Shape(generators.torus, _GRID),
    "mesh": _Shape(generators.mesh, _GRID),
    "fattree": _Shape(generators.fat_tree, _TREE, needs_first=False),
    "irregular": _Shape(generators.irregular, _whole_numbers("switches", "degree", "hosts")),
    "rails": _Shape(generators.rail_tree, _whole_numbers("machines", "rails", "group", "spines", "parallel")),
    "dragonfly": _Shape(generators.dragonfly, _whole_numbers("groups", "switches", "hosts", "parallel")),
    "dragonfly+": _Shape(generators.dragonfly_plus, _whole_numbers("groups", "leaves", "spines", "hosts", "parallel")),
}
_OTHER_NAMES = {"dragonflyplus": "dragonfly+", **dict.fromkeys(("rail", "railoptimised", "railoptimized"), "rails")}


def is_spec(text: str) -> bool:
    """Whether the text starts with the name of a shape."""
    return _shape_name(text) in _SHAPES


def from_spec(spec: str) -> Fabric:
    """Generate the fabric that a spec describes."""
    if len(spec) > MAX_SPEC_CHARS:
        raise LimitError(f"a spec has at most {MAX_SPEC_CHARS:,} characters", spec[:30] + "...")
    if not is_spec(spec):
        raise InputError(f"not a spec such as {SPEC_EXAMPLES}", spec)
    shape = _SHAPES[_shape_name(spec)]
    try:
        return shape.generate(**_arguments(shape, spec.partition(":")[2].lower()))
    except LimitError as error:
        raise LimitError(error.cause, spec) from None
    except UsageError as error:
        raise InputError(str(error), spec) from None


def _shape_name(spec: str) -> str:
    name = re.sub("[-_]", "", spec.partition(":")[0].strip().lower())
    return _OTHER_NAMES.get(name, name)


def _arguments(shape: _Shape, text: str) -> dict[str, Any]:
    options = {**shape.options, **_COMMON}
    first = next(iter(shape.options))
    arguments: dict[str, Any] = {}
    for position, item in enumerate(filter(str.strip, text.split(","))):
        name, equals, value = (part.strip() for part in item.partition("="))
        if not equals and position == 0:
            name, value = first, name
        if name not in options:
            raise UsageError(f'"{name}" is not an option; write NAME=VALUE with one of {", ".join(options)}')
        if name in arguments:
            raise UsageError(f"{name} is given twice")
        try:
            arguments[name] = options[name](value)
        except ValueError as wanted:
            raise UsageError(f'{name} takes {wanted}, not "{value}"') from None
    if shape.needs_first and first not in arguments:
        raise UsageError(f"the size is missing; specs look like {SPEC_EXAMPLES}")
    return arguments
