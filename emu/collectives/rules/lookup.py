"""Finds the rule that decides a call.

In each of the four nested lists (see `model`), the last match in file order wins. If nothing inside the winner matches,
no rule applies: the look-up does not go back to an earlier match.
"""

from collections.abc import Sequence
from typing import Any

import attrs

from emu.base.errors import UsageError
from emu.base.text import counted
from emu.collectives.names import COLLECTIVES, DEFAULT_COMPONENTS, FALLBACK_COMPONENT, LEVELS, obstacle, require_name
from emu.collectives.rules.model import CollectiveBlock, Configuration, Entry, LevelBlock, Rule, Rules

_LINES_LISTED = 5


@attrs.frozen
class Lookup:
    rule: Rule | None
    component: str
    """The component that serves the call: the rule's, the default, or the fallback if the rule's is unusable."""
    steps: tuple[str, ...]
    """One sentence for each step of the look-up."""

    def to_json(self) -> dict[str, Any]:
        return {
            "rule": self.rule and list(self.rule.dumped),
            "line": self.rule and self.rule.line,
            "component": self.component,
            "steps": list(self.steps),
        }


def look_up(rules: Rules, collective: str, level: str, ranks: int, message_bytes: int) -> Lookup:
    """`ranks` counts the communicator at that level. For gather, scatter and allgather give one rank's block."""
    require_name(collective, COLLECTIVES, "collective")
    require_name(level, LEVELS, "level")
    if ranks < 1 or message_bytes < 0:
        raise UsageError("a look-up needs 1 rank or more, and a size of 0 bytes or more")
    steps: list[str] = []
    rule = _winner(rules, collective, level, ranks, 0 if collective == "barrier" else message_bytes, steps)
    if rule is None:
        component = DEFAULT_COMPONENTS[level]
        steps.append(f"no rule applies, so the default does: {component}")
    elif reason := obstacle(rule.component, collective, level):
        component = FALLBACK_COMPONENT
        steps.append(f"{reason}, so the call goes to {component}, as it would without HAN")
    else:
        component = rule.component
    return Lookup(rule, component, tuple(steps))


def _winner(rules: Rules, collective: str, level: str, ranks: int, size: int, steps: list[str]) -> Rule | None:
    """Descend through the four lists, adding the reason for each choice to `steps`."""
    blocks = [block for block in rules.blocks if block.collective == collective]
    steps.append(_explain(blocks, f"block for {collective}"))
    if not blocks:
        return None
    levels = [block for block in blocks[-1].levels if block.level == level]
    steps.append(_explain(levels, f"block for {level} in it"))
    if not levels:
        return None
    configurations = [each for each in levels[-1].configurations if each.ranks <= ranks]
    steps.append(_explain(configurations, f"configuration that starts at {counted(ranks, 'rank')} or fewer"))
    if not configurations:
        return None
    entries = [entry for entry in configurations[-1].entries if entry.message_bytes <= size]
    steps.append(_explain(entries, f"entry that starts at {counted(size, 'byte')} or fewer"))
    return Rule.of(blocks[-1], levels[-1], configurations[-1], entries[-1]) if entries else None


def _explain(matches: Sequence[CollectiveBlock | LevelBlock | Configuration | Entry], what: str) -> str:
    if not matches:
        return f"there is no {what}"
    *earlier, last = (str(match.line) for match in matches)
    if not earlier:
        return f"line {last} is the only {what}"
    lines = ", ".join(earlier[-_LINES_LISTED:]) + (" and more" if len(earlier) > _LINES_LISTED else "")
    return f"line {last} is the last {what}, so it wins over line{'s' * (len(earlier) > 1)} {lines}"
