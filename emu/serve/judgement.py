"""The verdict on a served subnet. It is read from the switches, since a manager may log success on a dead fabric."""

from typing import Any

import attrs

from emu.base.errors import UnsoundError
from emu.base.text import counted, first_few, qualified
from emu.fabric.model import End
from emu.fabric.tables import Tables
from emu.network.snapshot import Snapshot
from emu.programs.opensm_log import EngineChoice
from emu.scenario import lowlevel
from emu.scenario.subnet import Subnet
from emu.serve.gateway import Gateway
from emu.verify.paths import trace_paths
from emu.verify.verdict import Verdict


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Judgement:
    """The verdict on a served subnet: all that working cables join to the manager's port."""

    verdict: Verdict
    tables: Tables
    ports_not_active: list[str]
    hosts_not_reached: list[str]
    """Hosts with a port to which the manager's port cannot send."""
    nodes_cut_off: list[str]
    """Nodes that have power, and that no working cable joins to this subnet. No manager could serve them."""
    credit_loop_judged: bool = True
    """False if the routes would form a credit loop on one VL, the SLs map to several VLs, and no SA gives the SLs."""
    engine: str | None = None
    """The engine that OpenSM last routed with, if its log has said so yet."""
    caveat: str | None = None
    engines_failed: tuple[str, ...] = ()
    """The engines that OpenSM was asked for, and could not use."""

    @property
    def up(self) -> bool:
        """Whether every cabled port is Active, and every host reaches every other and every switch."""
        return not (self.verdict.failures or self.ports_not_active or self.hosts_not_reached)

    @property
    def sound(self) -> bool | None:
        """None if nothing is known to be wrong, and credit loops or partitions could not be judged."""
        if not (self.up and self.verdict.sound):
            return False
        return True if self.credit_loop_judged and self._partitions_judged else None

    @property
    def _partitions_judged(self) -> bool:
        access = self.verdict.access
        return access is None or access.has_file or access.barriers is None

    @property
    def problems(self) -> list[str]:
        lists = [(self.ports_not_active, "port", "not Active"), (self.hosts_not_reached, "host", "not reached")]
        found = [f"{counted(len(names), noun)} {what}: {first_few(names)}" for names, noun, what in lists if names]
        return found + self.verdict.problems

    @property
    def warnings(self) -> list[str]:
        found = self.verdict.warnings + EngineChoice(self.engine, self.engines_failed).warnings
        if self.nodes_cut_off:
            nodes = counted(len(self.nodes_cut_off), "node")
            found.append(f"no working cable leads from the manager to {nodes}: {first_few(self.nodes_cut_off)}")
        if not self.credit_loop_judged:
            found.append(
                "credit loops are not judged: on one lane these routes hold a loop, and only a running manager"
                " can say which SL each path uses"
            )
        return found

    @property
    def conclusion(self) -> str:
        return qualified(self._finding(), self.verdict.caveat, self.caveat)

    def _finding(self) -> str:
        if self.sound is not False and (access := self.verdict.access) is not None:
            word = "Sound" if self.sound else "Up"
            loops = ", with no credit loop" * self.credit_loop_judged
            unjudged = " Credit loops are not judged." * (not self.credit_loop_judged)
            unjudged += " Without --partitions, that access is not judged." * (not self._partitions_judged)
            return f"{word}: every host is routed to every other{loops}, and {access.summary}.{unjudged}"
        if self.sound is None:
            return "Up: every host reaches every other host and every switch. Credit loops are not judged."
        if self.sound:
            return "Sound: every port is Active, every host reaches every other and every switch, with no credit loop."
        return f"NOT SOUND: {self.verdict.reassurance}." if self.up and self.verdict.reassurance else "NOT SOUND."

    def assert_sound(self) -> None:
        if not self.sound:
            raise UnsoundError("\n".join(["the subnet is not sound:", *(self.problems or self.warnings)]))

    def to_json(self) -> dict[str, Any]:
        fabric = self.verdict.fabric
        return {
            "switches": len(fabric.switches),
            "hosts": len(fabric.hosts),
            "links": fabric.cable_count,
            "routes_digest": self.tables.digest(fabric),
            **self.verdict.to_json(),
            "sound": self.sound,
            "up": self.up,
            "caveat": self.caveat,
            "credit_loop_judged": self.credit_loop_judged,
            "engine": self.engine,
            "engines_failed": list(self.engines_failed),
            "ports_not_active": self.ports_not_active,
            "hosts_not_reached": self.hosts_not_reached,
            "nodes_cut_off": self.nodes_cut_off,
            "problems": self.problems,
            "warnings": self.warnings,
        }

    def __repr__(self) -> str:
        return f"<Judgement: {'; '.join(self.problems) or self.conclusion}>"


async def judge(net: Subnet, gateway: Gateway, *, ask_managers: bool = True) -> Judgement:
    """Judge what the devices hold now.

    This is more lenient than `net.check`: a served manager may have ended, so that no SA answers, or may have a
    partitions file that emu was not given.
    """
    judged = await lowlevel.judge(net, ask_managers=ask_managers)
    truth = judged.truth
    verdict = judged.verdict
    service = verdict.path_service
    assert service is not None
    if service.state == "absent":
        verdict = attrs.evolve(verdict, path_service=attrs.evolve(service, problems=[]))
    if verdict.access is not None:
        verdict = attrs.evolve(verdict, access=attrs.evolve(verdict.access, expects_open=False))
    devices = lowlevel.network_of(net).devices
    engines = gateway.engine_choice()
    return Judgement(
        verdict=verdict,
        tables=truth.tables,
        ports_not_active=[truth.fabric.label(end) for end in sorted(truth.inactive)],
        hosts_not_reached=_not_reached(truth, lowlevel.manager_port(net)) if verdict.failures else [],
        nodes_cut_off=[d.node.label for guid, d in devices.items() if d.powered and guid not in truth.fabric.nodes],
        credit_loop_judged=service.levels_known,
        engine=engines.used,
        engines_failed=engines.failed,
        caveat=lowlevel.caveat_of(net),
    )


def _not_reached(truth: Snapshot, manager: End) -> list[str]:
    fabric = truth.fabric

    def reached(end: End) -> bool:
        return all(path.delivered for path in trace_paths(fabric, truth.tables, manager, end, inactive=truth.inactive))

    return [host.label for host in fabric.hosts if not all(reached(End(host.guid, port)) for port in host.links)]
