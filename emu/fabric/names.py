"""What a NodeDescription says by convention: a switch's short name, or an adapter's machine."""

import functools
import re

_MANAGED_SWITCH = re.compile(r"MF0;(.+):[^:/]+((?:/\w+)*)\s*")
_DIGITS = re.compile(r"([0-9]+)")
_FROM_THE_FACTORY = re.compile(r"MT[0-9]+|Mellanox|QLogic|Voltaire|NVIDIA")
_UNNAMED = re.compile(
    rf"Technologies|^(?:{_FROM_THE_FACTORY.pattern})\b|^localhost\b|^MF0;switch-[0-9a-f]{{6}}:|[0-9a-fA-F]{{16}}"
)


@functools.lru_cache(maxsize=1 << 14)
def short_name(description: str) -> str:
    """Shorten `MF0;spine-4:MQM9701/U1` to `spine-4`. A chip of a director keeps its slot, as in `big/L01/U1`."""
    match = _MANAGED_SWITCH.fullmatch(description)
    return description if match is None else match[1] + ("" if match[2] == "/U1" else match[2])


def machine_and_adapter(description: str) -> tuple[str, str]:
    """Split `node-01 HCA-6` into `node-01` and `HCA-6`. A factory description gives two empty strings."""
    machine, _, adapter = description.strip().partition(" ")
    if "Technologies" in adapter or _FROM_THE_FACTORY.fullmatch(machine):
        return "", ""
    return machine, adapter.strip()


def is_from_the_factory(description: str) -> bool:
    """Whether nobody has named the node, so that its description is empty, a model's name, or made from its GUID."""
    return not description.strip() or _UNNAMED.search(description) is not None


def without_digits(name: str) -> str:
    """Drop the numbers, which leaves what the names of one family of machines have in common."""
    return _DIGITS.sub("", name)


def natural_sort_key(name: str) -> list[str | int]:
    """A sort key that puts `mlx5_2` before `mlx5_10`."""
    return [int(part[:30]) if at % 2 else part for at, part in enumerate(_DIGITS.split(name))]
