"""The verdict on a manager's subnet, from what the devices hold and what its path service answers."""

from collections.abc import Callable

import attrs

from emu.base.errors import UsageError
from emu.fabric.model import End
from emu.judge import path_service
from emu.judge.path_service import Pair, PathSurvey
from emu.network.snapshot import Snapshot, take_snapshot
from emu.scenario.emulation import Emulation
from emu.scenario.managers import Station
from emu.verify.checker import check
from emu.verify.verdict import Verdict


@attrs.frozen
class Judged:
    truth: Snapshot
    verdict: Verdict
    pathless: Pair | None
    """Two ports between which the path service has no path."""
    levels_known: bool
    """False if no path service has answered, so that SL 0 was assumed, and if that mattered."""


def observe(emulation: Emulation, station: Station | None = None) -> tuple[Snapshot, PathSurvey | None]:
    """A manager's subnet, by default the main one's, with the SLs that hosts were last told."""
    truth, survey = _observe_unicast(emulation, station or emulation.managers.main)
    if not emulation.has_services:
        return truth, survey
    from emu.judge.services import with_multicast

    return with_multicast(emulation, truth), survey


def allowed_pairs(emulation: Emulation) -> Callable[[End, End], bool]:
    """Tells whether a host's port may talk to another: by the partitions file, or without one by the ports' keys."""
    if not emulation.has_services:
        return lambda source, destination: True
    from emu.judge.services import pair_rule

    return pair_rule(emulation)


def _observe_unicast(emulation: Emulation, station: Station | None) -> tuple[Snapshot, PathSurvey | None]:
    truth = emulation.recovery_log.snapshot(station.at if station else emulation.manager_at)
    # While a new manager has nothing to say, hosts go on with what the one before it told them.
    for each in [station, *reversed(emulation.managers.all)] if station else ():
        if each.own is not None and each.own.administrator.routing is not None:
            survey = path_service.ask_administrator(each.own.administrator, truth.fabric)
            return truth.with_levels(survey.levels, emulation.network), survey
        if each.own is None and each is station:
            known = station.levels is not None
            return truth.with_levels(station.levels, emulation.network), PathSurvey(station.levels) if known else None
    return truth, None


def judge(emulation: Emulation, station: Station | None = None, *, insist: bool = True) -> Judged:
    """With `insist`, it is an error if the verdict hangs on SLs that a running manager has not been asked for."""
    station = station or emulation.managers.main
    truth, survey = observe(emulation, station)
    auditor = emulation.recovery_log.auditor if truth.tables.multicast is None else None
    verdict = auditor.check(truth).verdict if auditor else check(truth.fabric, truth.tables, inactive=truth.inactive)
    pathless, is_told = survey.pathless if survey else [], survey is not None
    if emulation.has_services:
        from emu.judge.services import access_in

        access = access_in(emulation, truth.fabric, station.at if station else emulation.manager_at)
        verdict = attrs.evolve(verdict, access=access)
        if access is not None:
            ends = {node.address(port).guid: End(node.guid, port) for node, port in truth.fabric.end_ports()}
            pathless = [pair for pair in pathless if access.may_talk(*(ends[each.guid] for each in pair))]
            # No path service tells the SL of a pair that may not talk; only that of emu's manager is known anyway.
            is_told &= access.allowed_pairs == access.pairs or bool(station and station.own)
    assumed = not is_told and verdict.credit_loop is not None and path_service.uses_lanes(emulation.network)
    if insist and assumed and station and station.own is None and station.running and not station.levels_asked:
        raise UsageError(
            "the verdict depends on the SL of each path, which only the manager can tell;"
            " `await net.settle()` asks it for them"
        )
    return Judged(truth, verdict, next(iter(pathless), None), not assumed)


async def ask_for_levels(emulation: Emulation, station: Station) -> None:
    """Query the path service of a manager other than emu's, if its answers can change the verdict."""
    network = emulation.network
    if station.own is None and station.running and path_service.uses_lanes(network):
        truth = take_snapshot(network, station.at)
        loops = check(truth.fabric, truth.tables, inactive=truth.inactive).credit_loop is not None
        survey = await path_service.ask_over_the_wire(network, station.at, truth.fabric, every_pair=loops)
        station.levels_asked, station.levels = True, survey and survey.levels
