"""The result of a run so far: the manager's view, the installed tables, and the checker's verdict."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from emu.base.display import DrawsItself
from emu.base.errors import EmuError
from emu.base.files import PathLike, guarded, inputs_so_far
from emu.base.text import counted, first_few, qualified
from emu.fabric.model import End, Fabric, Node
from emu.fabric.tables import Tables
from emu.formats.folder import write_run
from emu.judge.judge import Judged
from emu.routing.contract import Routing, TooManyLanesError
from emu.routing.departures import cabling_json
from emu.scenario.emulation import Emulation
from emu.verify.verdict import Verdict

if TYPE_CHECKING:
    from emu.scenario.what_if import WhatIf

SUMMARY_SCHEMA = 1


@attrs.frozen(kw_only=True)
class Statistics:
    time_ns: int
    sweeps: int
    """Only heavy sweeps count."""
    smps_sent: int
    """The SMPs that the managers sent, retries included."""
    smps_retried: int
    replies_ignored: int
    """The replies that came too late, or twice."""
    blocks_sent: int
    task_switches: int
    trace_digest: str


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Result(DrawsItself):
    """What a run found, installed and judged."""

    seed: int
    manager: str = "emu"
    """`emu`, or the name of the function or the program."""
    fabric: Fabric
    """The subnet as the manager discovered it, with the LIDs that it gave."""
    discovery_order: list[int]
    """The GUIDs of the switches, in the order in which the manager found them."""
    found_from: Mapping[int, int] = attrs.Factory(dict)
    """For each switch's GUID, the GUID of the neighbour through which the manager found the switch."""
    engine: str
    routing: Routing | None
    """What the manager meant to install."""
    routing_error: EmuError | None
    tables: Tables
    """What the switches hold."""
    verdict: Verdict
    partial: bool
    """Whether some request went unanswered in the last sweep."""
    statistics: Statistics
    warnings: list[str]
    _hop_weights: Mapping[End, int]
    hosts_out_of_reach: int = 0
    """How many hosts are down, or have no working cable to the subnet. The verdict does not cover them."""
    what_if: "WhatIf | None" = None
    caveat: str | None = None
    """Which files of an opensm.conf were absent, or why OpenSM was not run with it."""
    read_from: frozenset[str] = frozenset()
    """The run's input files and folders. Neither `write` nor a report will overwrite them."""

    @property
    def sound(self) -> bool:
        return self.verdict.sound and self.routing_error is None and not self._what_if_problems

    @property
    def conclusion(self) -> str:
        """The verdict in one sentence."""
        return qualified(self._finding(), self.verdict.caveat, self.caveat)

    def _finding(self) -> str:
        if not self.sound:
            reasons = [*self._what_if_problems, *self._reasons_now()]
            if not reasons:
                return "NOT SOUND."
            return f"NOT SOUND: {'; '.join(reasons)}" + ("" if self.routing_error else ".")
        service = self.verdict.path_service
        if service is not None and service.state == "absent":
            return "The tables are sound, but the manager has ended, so hosts cannot look up paths."
        if self.hosts_out_of_reach:
            left = sum(not host.is_aggregation_node for host in self.fabric.hosts)
            return f"Sound among {counted(left, 'host')}, without {self.hosts_out_of_reach:,} down or out of reach."
        if self.what_if and self.what_if.cut_off:
            lost = " and ".join(counted(len(names), noun) for noun, names in self.what_if.cut_off.items())
            return f"Sound: the loss cuts off only {lost}, so compute traffic is unharmed."
        if (access := self.verdict.access) is not None:
            return f"Sound: every host is routed to every other, with no credit loop, and {access.summary}."
        return "Sound: every host reaches every other host and every switch, with no credit loop."

    @property
    def _what_if_problems(self) -> list[str]:
        return self.what_if.problems if self.what_if else []

    def _reasons_now(self) -> list[str]:
        """In brief, why the subnet is not sound at present. The verdict's problems are too long for a conclusion."""
        if self.routing_error:
            return [str(self.routing_error).rpartition("\n")[2]]
        if self.verdict.sound:
            return []
        if self.partial:
            return ["some of the manager's requests were never answered"]
        if self._what_if_problems:
            return [
                "what is left is unsound" + " only for aggregation nodes or switches" * self.verdict.compute_unharmed
            ]
        if self.verdict.path_service and not self.verdict.path_service.levels_known and not self.verdict.failures:
            return ["credit loops could not be judged, as the SL of each path is not known"]
        return list(filter(None, [self.verdict.reassurance]))

    @property
    def lanes_needed(self) -> int:
        """The VLs that the routes need, even if those were too many to install."""
        error = self.routing_error
        return error.routing.lanes if isinstance(error, TooManyLanesError) else self.verdict.lanes

    @functools.cached_property
    def routes_digest(self) -> str:
        return self.tables.digest(self.verdict.fabric)

    def to_json(self) -> dict[str, Any]:
        error = self.routing_error
        planned = error.routing if isinstance(error, TooManyLanesError) else self.routing
        return {
            "schema": SUMMARY_SCHEMA,
            "seed": self.seed,
            "manager": self.manager,
            "switches": len(self.fabric.switches),
            "hosts": len(self.fabric.hosts),
            "links": self.fabric.cable_count,
            "engine": self.engine,
            "notes": planned.notes if planned else [],
            "mesh_dims": list(planned.mesh_dims) if planned and planned.mesh_dims else None,
            **cabling_json(planned),
            "discovery_order": [f"{guid:#018x}" for guid in self.discovery_order],
            "routes_digest": self.routes_digest,
            **attrs.asdict(self.statistics, filter=lambda field, _: field.name != "task_switches"),
            **self.verdict.to_json(),
            "sound": self.sound,
            "conclusion": self.conclusion,
            "problems": [*self._what_if_problems, *self.verdict.problems],
            "hosts_out_of_reach": self.hosts_out_of_reach,
            "caveat": self.caveat,
            "partial": self.partial,
            "lanes": self.lanes_needed,
            "routing_error": None if error is None else str(error),
            "what_if": self.what_if and self.what_if.to_json(),
            "warnings": self.warnings,
        }

    def write(self, folder: PathLike) -> None:
        """OpenSM's dump files, from the tables that the switches hold, the steps of a drain, and summary.json."""
        from emu.formats.tables.dumps import dump_files, step_files  # noqa: PLC0415 - importing it takes 10 ms

        routing = self.routing or Routing(self.fabric, self.tables)
        costs = None
        if routing.costs is not None and self.tables.rows.keys() <= routing.tables.rows.keys():
            rows = [routing.tables.rows[guid] for guid in self.tables.rows]
            costs = routing.costs[np.ix_(rows, rows)]
        files = dump_files(
            self.fabric,
            self.tables,
            host_order=routing.host_order,
            costs=costs,
            hop_weights=self._hop_weights,
            roots=routing.roots,
            compute_nodes=routing.compute_nodes,
        )
        if (what_if := self.what_if) and what_if.steps:
            files |= step_files(what_if.before.fabric, what_if.steps, what_if.drained, what_if.steps_flaw)
        with guarded(self.read_from):
            write_run(folder, files, self.to_json())

    def __repr__(self) -> str:
        return f"<Result of {self.engine} on {self.fabric!r}: {'sound' if self.sound else 'not sound'}>"


def statistics_of(emulation: Emulation) -> Statistics:
    return Statistics(
        time_ns=emulation.kernel.now_ns,
        **emulation.managers.work._asdict(),
        task_switches=emulation.kernel.task_switches,
        trace_digest=emulation.network.trace.digest(),
    )


def explained(emulation: Emulation, judged: Judged) -> Verdict:
    """The verdict, with its causes if it is not sound."""
    if judged.verdict.sound:
        return judged.verdict
    from emu.judge.causes import causes  # noqa: PLC0415 - importing it takes 2 ms

    return attrs.evolve(judged.verdict, causes=causes(emulation.judge, judged))


def result_of(emulation: Emulation) -> Result:
    manager = emulation.main_manager
    judged = emulation.judge.judge()
    truth = judged.truth
    verdict = explained(emulation, judged)
    report = manager.report()
    view = truth.fabric if report.view is None else report.view
    if report.avoids_cables:
        verdict = attrs.evolve(verdict, imbalance=None)
    warnings = [*emulation.setup.warnings, *_warnings_of_unreached(emulation, truth.fabric), *report.warnings]
    if not verdict.failures and (wrong := emulation.judge.wrong_sm_lid(truth.fabric, manager.at)):
        warnings.append(f"not every port knows the manager: {wrong}")
    return Result(
        seed=emulation.seed,
        manager=manager.name,
        fabric=view,
        discovery_order=[guid for guid in report.found_from if guid in view.nodes],
        found_from=report.found_from,
        engine=report.engine,
        routing=report.routing,
        routing_error=report.routing_error,
        tables=truth.tables,
        verdict=verdict,
        partial=report.partial,
        statistics=statistics_of(emulation),
        hop_weights=emulation.setup.settings.routing.hop_weights,
        warnings=list(dict.fromkeys(warnings + verdict.warnings)),  # a reader and an engine may say the same
        hosts_out_of_reach=_hosts_out_of_reach(emulation, truth.fabric),
        caveat=emulation.setup.caveat,
        read_from=emulation.setup.read_from | inputs_so_far(),
    )


def _hosts_out_of_reach(emulation: Emulation, subnet: Fabric) -> int:
    """How many hosts are cabled to the manager, yet outside its working `subnet`. An unplugged host does not count."""
    whole = emulation.network.fabric
    outside = [host.guid for host in whole.hosts if host.guid not in subnet.nodes and not host.is_aggregation_node]
    cabled = whole.hops_from(emulation.judge.manager_at) if outside else {}
    return sum(guid in cabled for guid in outside)


def _warnings_of_unreached(emulation: Emulation, subnet: Fabric) -> list[str]:
    """One warning, if nodes that have power lie outside the manager's subnet."""
    whole = emulation.network.fabric
    manager_at = emulation.judge.manager_at

    def has_power(node: Node) -> bool:
        """An aggregation node is part of its switch, and has no power without it."""
        housing = [link.peer_guid for link in node.links.values()] if node.is_aggregation_node else []
        return all(emulation.network.devices[guid].powered for guid in (node.guid, *housing))

    outside = [node for node in whole.nodes.values() if node.guid not in subnet.nodes and has_power(node)]
    if not outside:
        return []
    peers_inside = (
        link.peer_guid for node in outside for link in node.links.values() if link.peer_guid in subnet.nodes
    )
    borders_on_hosts = any(not whole.nodes[guid].is_switch for guid in peers_inside)
    if borders_on_hosts and whole.hops_from(manager_at).keys().isdisjoint(node.guid for node in outside):
        why = "hosts do not forward, so that is another subnet"
    else:
        why = "no working cable leads there"
    names = first_few([node.label for node in outside])
    return [f"the manager at {whole.label(manager_at)} did not reach {counted(len(outside), 'node')} ({names}): {why}"]
