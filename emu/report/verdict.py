"""A verdict as labelled lines."""

from collections.abc import Iterator

from emu.base.text import counted, first_few
from emu.fabric.model import Fabric
from emu.report.fabric import link_namer
from emu.report.terminal import labelled
from emu.verify.verdict import Verdict

_MOST_PARTITIONS = 8


def verdict_facts(fabric: Fabric, verdict: Verdict) -> list[tuple[str, str]]:
    """Reachability, paths, load and credit loops, with an example of each fault."""
    name_link = link_namer(fabric)
    facts = [("Routed" if verdict.access else "Reachability", _reachability(verdict))]
    facts += [("", problem) for problem in verdict.path_problems]
    facts += _service_facts(fabric, verdict)
    if verdict.max_hops:
        detours = counted(verdict.detours, "detour") if verdict.detours else "all shortest"
        hops = f"{verdict.mean_hops:.2f} hops on average, {verdict.max_hops} at most"
        facts.append(("Paths", f"{hops}, {detours}, on {counted(verdict.lanes, 'lane')}"))
    if verdict.adaptive_switches:
        choosing = counted(verdict.adaptive_switches, "switch adapts", "switches adapt")
        judged = "" if verdict.unknown_pairs else "; every choice is judged, and loads count an even spread"
        facts.append(("Adaptive", choosing + judged))
    if verdict.max_channel_routes:
        [(end, routes)] = verdict.load.busiest(1)
        facts.append(("Busiest link", f"{counted(routes, 'route')} on {name_link(end)}"))
    if verdict.path_service is not None and not verdict.path_service.levels_known:
        return [*facts, ("Credit loop", "not judged")]
    if verdict.credit_loop is None:
        return [*facts, ("Credit loop", "none among the known paths" if verdict.unknown_pairs else "none")]
    cause = " of unicast and multicast" * bool(verdict.multicast and verdict.multicast.closes_credit_loop)
    facts.append(("Credit loop", f"{counted(len(verdict.credit_loop), 'link')}{cause}, each waiting for the next:"))
    return facts + [("", f"{name_link(link.sender)} on VL{link.lane}") for link in verdict.credit_loop]


def verdict_sentence(verdict: Verdict) -> str:
    return f"The tables are {verdict_word(verdict)}{f': {verdict.reassurance}' if verdict.reassurance else ''}."


def starting_facts(before: Verdict) -> list[tuple[str, str]]:
    """What opens the summary of a what-if whose tables were not sound to begin with."""
    if before.sound:
        return []
    harm = f": {before.reassurance}" if before.reassurance else ""
    headline = f"NOT SOUND before anything changed{harm}. Healing may hide this in the figures below."
    return labelled("Starting tables", [headline, *before.problems])


def verdict_word(verdict: Verdict) -> str:
    """`unproven` is for tables whose only fault is that some of them are damaged or missing."""
    if verdict.unreachable_pairs or verdict.unreachable_switches or verdict.credit_loop or verdict.service_problems:
        return "unsound"
    return "sound" if verdict.sound else "unproven"


def _service_facts(fabric: Fabric, verdict: Verdict) -> Iterator[tuple[str, str]]:
    if (access := verdict.access) is not None:
        yield "Allowed", f"{access.allowed_pairs:,} of {counted(access.pairs, 'host pair')}"
        for key, members in list(access.members.items())[:_MOST_PARTITIONS]:
            kinds = {
                "full": [end for end in members if members[end]],
                "limited": [end for end in members if not members[end]],
            }
            lists = (
                f"{len(ends):,} {kind} ({first_few([*map(fabric.label, ends)], 2)})"
                for kind, ends in kinds.items()
                if ends
            )
            yield "", f"{key:#06x} {access.names.get(key, '')}".strip() + f": {', '.join(lists)}"
        if (more := len(access.members) - _MOST_PARTITIONS) > 0:
            yield "", f"and {counted(more, 'more partition')}; --json lists them"
        yield from (("", problem) for problem in access.problems)
    if (service := verdict.path_service) is not None and (service.state != "unasked" or service.problems):
        yield "Path service", service.summary
        yield from (("", problem) for problem in service.problems)
    if (multicast := verdict.multicast) is not None:
        ports = counted(sum(len(group.members) for group in multicast.groups), "member")
        outcome = "" if multicast.problems else ", each reached once"
        if levels := sorted({group.service_level for group in multicast.groups} - {0}):
            outcome += f", with trees on SL {', '.join(map(str, levels))}"
        yield "Multicast", f"{counted(len(multicast.groups), 'group')} with {ports}{outcome}"
        yield from (("", problem) for problem in multicast.problems)


def _reachability(verdict: Verdict) -> str:
    pairs = counted(verdict.pairs, "host pair")
    if not verdict.failures:
        return f"all {pairs} and every switch" if verdict.fabric.switches else f"all {pairs}"
    reached = verdict.pairs - verdict.unreachable_pairs - verdict.unknown_pairs
    counts = (verdict.unreachable_pairs, "unreachable"), (verdict.unknown_pairs, "unknown")
    return ", ".join([f"{reached:,} of {pairs}", *(f"{count:,} {state}" for count, state in counts if count)])
