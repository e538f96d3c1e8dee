"""What each version of the file format allows."""

import attrs

from emu.collectives.names import COMPONENTS, RELEASED_COMPONENTS, require_name


@attrs.frozen
class Dialect:
    name: str
    has_names: bool = True
    """Names for collectives and components, with segment lists and 64-bit decimal message sizes."""
    has_level_names: bool = False
    has_algorithms: bool = False
    numbered_components: tuple[str, ...] = ()
    """The components that may be given by number, in the order of their numbers."""


NUMERIC = Dialect("numeric", has_names=False, numbered_components=COMPONENTS)
V4 = Dialect("4.1")
V5 = Dialect("5.x", has_level_names=True, has_algorithms=True)

RELEASES = (V4, V5)
DIALECTS = {dialect.name: dialect for dialect in (NUMERIC, *RELEASES)}
DIALECT_ALIASES = {"4": "4.1", "4.1.x": "4.1", "5": "5.x", "5.0": "5.x"}


def dialect_named(name: str) -> Dialect:
    return DIALECTS[require_name(DIALECT_ALIASES.get(name, name), DIALECTS, "dialect")]


def other_meaning(number: int, component: str) -> str | None:
    """What a component's number stands for in the numbering that was not taken, if that differs."""
    for numbering, place in ((COMPONENTS, "the numeric form"), (RELEASED_COMPONENTS, "4.1 and 5.x")):
        if number < len(numbering) and numbering[number] != component:
            return f"{numbering[number]} in {place}"
    return None
