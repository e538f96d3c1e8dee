"""The verdict on a manager's subnet, from what the devices hold and what its SA answers.

The devices hold all that the checker needs but one thing: the SL of each path, which only the SA can tell. The SA's
answers to a set of path queries are a *survey* (see `path_queries.py`). A manager with a `ShortCut` is surveyed anew
for every verdict. Any other manager must be asked over the wire, which takes virtual time. So `ask_managers` does that
beforehand, and the survey counts until the devices change in a way that outdates it.

Under a running manager that has no survey, the subnet is not sound. While the SLs are unknown, a credit loop that shows
with every path on SL 0 is not reported as one, since the real SLs might avoid it.

The *main* manager is the one whose subnet is judged by default (see `Roster.main`).
"""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np
import trio

from emu.base.errors import UsageError
from emu.base.limits import SERVICE_LEVELS
from emu.fabric.model import End, Fabric
from emu.fabric.tables import ServiceLevels, Tables
from emu.judge.incremental import IncrementalChecker
from emu.judge.journal import Journal
from emu.judge.managers import Roster, RunningManager
from emu.judge.path_queries import PathSurvey, PathSurveyor, ask_directly, ask_for_sm_info, ask_over_the_wire
from emu.judge.recovery import RecoveryLog
from emu.network.network import Network
from emu.network.snapshot import Snapshot
from emu.verify.checker import check, check_with_other_levels
from emu.verify.lanes import on_one_level
from emu.verify.path_records import Answer, PathService, doubtful_levels, record_problems
from emu.verify.paths import REFUSED_BY_A_PORT, trace_path
from emu.verify.verdict import Verdict
from emu.wire import port_info

if TYPE_CHECKING:
    from emu.fabric.partitions import Partitions
    from emu.judge.partitions_and_multicast import Memberships
    from emu.verify.access import Access

HOW_TO_ASK = "`await net.settle()` asks it"

_PAIRS_ASKED_DIRECTLY = 64
"""The sample through a short cut is small, as it only has to confirm the SLs that the manager says it planned."""
_FEWEST_PAIRS_ASKED_OVER_THE_WIRE = 512
"""The sample over the wire has this many pairs, or one for each host port if that is more."""
_LOOPS_NOT_JUDGED = "credit loops are not judged: on SL 0 these routes hold one, and no manager tells each path's SL"


class Judged(NamedTuple):
    truth: Snapshot
    """What the devices hold, as opposed to what the manager believes."""
    verdict: Verdict
    manager: RunningManager | None
    answers: Sequence[Answer]
    """The answers of the manager's SA about the ports that are still there."""


class Judge:
    """The judge names no kind of manager: all that it knows of one comes through `RunningManager`."""

    def __init__(
        self, network: Network, partitions: "Partitions | None", usual_place: End, nursery: trio.Nursery
    ) -> None:
        self.network = network
        self.partitions = partitions
        self.journal = Journal(network.kernel)
        self.managers = Roster(network)
        self.checker = IncrementalChecker(network)
        self.recovery_log = RecoveryLog(network, self.journal, self.checker)
        self.memberships: Memberships | None = None
        """The hosts' record of their multicast groups. It is None until a host uses multicast."""
        self.has_policy = False
        """Whether a QoS policy may single out any pair, which a sample would miss."""
        self._usual_place = usual_place
        self._nursery = nursery
        self._is_asking = False
        self._last_survey: PathSurvey | None = None
        """The survey of the last main manager to end. Hosts go on using its SLs until another SA gives new ones."""
        self.managers.before_end.append(self._keep_last_survey)
        self.managers.observers.append(self._note_announcement)

    @property
    def manager_at(self) -> End:
        """Where the main manager sits, or would if one were started."""
        return main.at if (main := self.managers.main) else self._usual_place

    def observe(self) -> Snapshot:
        """A snapshot of the main manager's subnet, with the SLs that hosts are told."""
        truth = self.checker.snapshot(self.manager_at)
        main = self.managers.main
        access = self._access(truth) if main and main.short_cut else None  # only a new survey needs it
        in_use = self._survey_in_use(self._survey_of(main, truth, access))
        return self._completed(truth, in_use.levels if in_use else None)

    def judge(self, manager: RunningManager | None = None, *, insist: bool = True) -> Judged:
        """Judge a manager's subnet, by default the main manager's.

        If the SA has yet to be surveyed, the subnet is not sound. `insist` is for a script that wants a definite
        verdict, and has two effects in that case. If only the SLs could tell whether there is a credit loop, UsageError
        is raised. Otherwise a survey is started in the background, so that a later call has its answers.
        """
        manager = manager or self.managers.main
        bare = self.checker.snapshot(manager.at if manager else self._usual_place)
        access = self._access(bare)
        survey = self._survey_of(manager, bare, access)
        is_unasked = manager is not None and manager.running and survey is None
        in_use = None if is_unasked else self._survey_in_use(survey)
        truth = self._completed(bare, in_use.levels if in_use else None)
        verdict = attrs.evolve(self.checker.verdict(truth), access=access)
        if survey is not None and survey.levels_by_lid is not None and verdict.sound:
            by_lid = self._completed(bare, survey.levels_by_lid).tables
            under_both = check_with_other_levels(truth.fabric, truth.tables, by_lid, truth.inactive)
            verdict = attrs.evolve(under_both, access=access)
        is_loop_in_doubt = in_use is None and verdict.credit_loop is not None and self.levels_matter()
        if is_loop_in_doubt:
            verdict = attrs.evolve(verdict, credit_loop=None)
            if insist and is_unasked and not verdict.failures:
                raise UsageError(
                    f"the verdict hangs on the SL of each path, which only the manager can tell; {HOW_TO_ASK}"
                )
        service = self._path_service(manager, survey, truth, verdict, may_start_survey=insist)
        if is_loop_in_doubt:
            service = attrs.evolve(service, levels_known=False, problems=service.problems or [_LOOPS_NOT_JUDGED])
        return Judged(truth, attrs.evolve(verdict, path_service=service), manager, _answers_about(truth, survey))

    async def ask_managers(self) -> None:
        """Ask each manager that has no short cut for its SMInfo, and the master of each subnet for paths."""
        for subnet in self.managers.by_subnet():
            for manager in subnet:
                if manager.short_cut is None:
                    manager.polled_info = await ask_for_sm_info(self.network, manager.at)
                    manager.was_polled = True
        for subnet in self.managers.by_subnet():
            if (master := self.managers.foremost(subnet)).short_cut is None:
                await self._survey_over_the_wire(master)

    def allowed_pairs(self) -> Callable[[End, End], bool]:
        """A test of whether two host ports may talk: by the partitions file, or without one by their P_Key tables."""
        if not self._has_p_keys_or_multicast:
            return lambda source, destination: True
        from emu.judge.partitions_and_multicast import pair_rule  # noqa: PLC0415 - importing it takes 5 ms

        return pair_rule(self.network, self.partitions, self.manager_at)

    def port_with_wrong_sm_lid(self, subnet: Fabric, manager: End, *, hosts_only: bool = False) -> End | None:
        """The first end port that would send its traps and its SA queries elsewhere than to `manager`."""
        own = self.network.port(manager)
        if self.checker.all_hold_sm_lid(subnet, own.lid):
            return None
        for node, number in subnet.end_ports():
            held = self.network.devices[node.guid].ports[number].sm_lid
            if held != own.lid and not own.answers_to(held) and not (hosts_only and node.is_switch):
                return End(node.guid, number)
        return None

    def wrong_sm_lid(self, subnet: Fabric, manager: End, *, hosts_only: bool = False) -> str | None:
        """Describe the port that `port_with_wrong_sm_lid` finds, if it finds one."""
        if (end := self.port_with_wrong_sm_lid(subnet, manager, hosts_only=hosts_only)) is None:
            return None
        held = self.network.port(end).sm_lid
        own = self.network.port(manager).lid
        return f"{subnet.label(end)} holds SM LID {held}, and the master has LID {own}"

    def digest_of_devices(self) -> bytes:
        """A hash that changes with the cabling, and with any PortInfo, LFT, SL-to-VL, P_Key or multicast table."""
        digest = hashlib.sha256(self.network.changes.to_bytes(8))
        for device in self.network.devices.values():
            digest.update(b"".join(device.stored_blocks.values()))
            for port in device.ports.values():
                digest.update(b"".join((port.info, port.lanes, *(port.lanes_by_input or {}).values())))
        for switch in self.network.switches():
            digest.update(switch.lft + switch.switch_info.linear_top.to_bytes(2))
        return digest.digest()

    def levels_matter(self) -> bool:
        """Whether any port maps two SLs to different lanes."""
        ports = (port for device in self.network.devices.values() for port in device.ports.values())
        maps = {lanes for port in ports for lanes in (port.lanes, *(port.lanes_by_input or {}).values())}
        return any(len(set(lanes)) > 1 for lanes in maps)

    def _path_service(
        self,
        manager: RunningManager | None,
        survey: PathSurvey | None,
        truth: Snapshot,
        verdict: Verdict,
        *,
        may_start_survey: bool,
    ) -> PathService:
        if manager is None or not manager.running:
            are_levels_known = self._last_survey is not None or not verdict.sound
            return PathService(state="absent", failing_levels=[] if are_levels_known else self._failing_levels(truth))
        if verdict.failures:
            return PathService(state="unasked")
        if verdict.pairs and not (device := self.network.devices[manager.at.guid]).awake:
            return PathService(state="unasked", problems=[f"the path service is down, as {device.node.label} is hung"])
        if verdict.pairs and (astray := self.wrong_sm_lid(truth.fabric, manager.at, hosts_only=True)):
            return PathService(state="unasked", problems=[f"a host cannot look up paths: {astray}"])
        problems = record_problems(truth.fabric, truth.tables, verdict.access, _answers_about(truth, survey))
        if survey is None or not self._still_holds(manager, survey, verdict, bool(problems)):
            if may_start_survey and not self._is_asking:
                self._is_asking = True
                self._nursery.start_soon(self._ask_unprompted, name="judge")
            unasked = f"the path service has not been asked since the last change; {HOW_TO_ASK}"
            # A verdict that is unsound in any case has a more telling problem to show.
            return PathService(state="unasked", problems=[unasked] if verdict.sound else [])
        if manager.short_cut is None and (lost := self._query_lost(truth, manager.at)):
            problems.append(f"a host cannot look up paths: {lost}")
        if not survey.levels_known:
            problems += doubtful_levels(survey.answers, survey.failing_levels)
        return PathService(
            state="asked",
            pairs=verdict.pairs,
            pairs_asked=survey.pairs_asked,
            method=survey.method,
            problems=problems,
            failing_levels=list(survey.failing_levels),
        )

    async def _ask_unprompted(self) -> None:
        """Ask the managers on behalf of a script that does not settle, but checks again and again."""
        self.network.kernel.mark_as_service()
        await self.network.kernel.gate()
        await self.ask_managers()
        self._is_asking = False

    def _still_holds(self, manager: RunningManager, survey: PathSurvey, verdict: Verdict, has_problems: bool) -> bool:
        """Whether a survey still counts.

        Hosts keep the records that they were given. So a survey from before a change in the devices counts as long as
        it covers every host port and none of its answers has become wrong.
        """
        if manager.short_cut is not None or survey.digest == self.digest_of_devices():
            return True
        hosts = (End(host.guid, port) for host in verdict.fabric.hosts for port in host.links)
        return not has_problems and survey.hosts.issuperset(hosts)

    def _survey_of(self, manager: RunningManager | None, truth: Snapshot, access: "Access | None") -> PathSurvey | None:
        """A new survey if the manager has a short cut, and otherwise the last survey made over the wire, if any."""
        if manager is None or not manager.running:
            return None
        if manager.short_cut is None:
            return manager.survey
        surveyor = PathSurveyor(truth, access, self.network.seed)
        surveying = surveyor.survey(_PAIRS_ASKED_DIRECTLY, manager.service_levels, lambda: True, self.levels_matter)
        is_awake = self.network.devices[manager.at.guid].awake
        return ask_directly(self.network, surveying, manager.short_cut.answer if is_awake else lambda query, lid: None)

    async def _survey_over_the_wire(self, manager: RunningManager) -> None:
        """Nothing is asked while routes are broken, as the queries would only be lost on them."""
        digest = self.digest_of_devices()
        truth = self.checker.snapshot(manager.at)
        on_sl_0 = check(truth.fabric, truth.tables, inactive=truth.inactive)
        broken = any(failure.outcome not in REFUSED_BY_A_PORT for failure in on_sl_0.failures)
        if broken or self.wrong_sm_lid(truth.fabric, manager.at, hosts_only=True):
            return
        is_sound_on_sl_0 = on_sl_0.credit_loop is None and not on_sl_0.failures
        surveyor = PathSurveyor(truth, self._access(truth), self.network.seed)
        size = max(_FEWEST_PAIRS_ASKED_OVER_THE_WIRE, surveyor.host_count)
        failing_levels = functools.cache(lambda: self._failing_levels(truth))

        def may_guess() -> bool:
            return is_sound_on_sl_0 and not (surveyor.can_ask_for_every_pair and (self.has_policy or failing_levels()))

        surveying = surveyor.survey(size, None, may_guess, self.levels_matter)
        survey = await ask_over_the_wire(self.network, surveying, manager.at)
        manager.survey = attrs.evolve(survey, digest=digest, failing_levels=() if survey.is_whole else failing_levels())

    def _failing_levels(self, truth: Snapshot) -> list[int]:
        """The SLs on which some path between hosts would fail, unless all SLs fare alike."""
        if not self.levels_matter():
            return []
        tables = self._with_lane_maps(truth)
        verdicts = (
            check(truth.fabric, on_one_level(tables, sl), inactive=truth.inactive) for sl in range(SERVICE_LEVELS)
        )
        return [sl for sl, verdict in enumerate(verdicts) if verdict.unreachable_pairs]

    def _query_lost(self, truth: Snapshot, manager_at: End) -> str | None:
        """Why some host's SA queries would not arrive, if they would not. They travel on the SL in its MasterSMSL."""
        levels = {end: port_info.SM_SL.read(self.network.port(end).info) for end in truth.host_guids}
        for level in sorted(set(levels.values()) - {0}):
            tables = on_one_level(self._with_lane_maps(truth), level)
            for end in (end for end in levels if levels[end] == level and end != manager_at):
                if problem := trace_path(truth.fabric, tables, end, manager_at, inactive=truth.inactive).problem:
                    return f"{truth.fabric.label(end)} has MasterSMSL {level}, and {problem}"
        return None

    def _with_lane_maps(self, truth: Snapshot) -> Tables:
        return truth.with_levels(ServiceLevels({}, np.zeros((1, 1), np.uint8)), self.network).tables

    def _survey_in_use(self, survey: PathSurvey | None) -> PathSurvey | None:
        """The survey that has the SLs which hosts use now, or None if those SLs are unknown.

        Hosts keep the SLs of an earlier manager only as long as the present SA gives them no records.
        """
        if survey is not None and survey.levels_known:
            return survey
        gives_records = survey is not None and any(answer.record for answer in survey.answers)
        return None if gives_records else self._last_survey

    def _keep_last_survey(self, manager: RunningManager) -> None:
        """Remember the SLs that the main manager leaves the hosts with, just before it ends.

        A manager without a short cut cannot be asked now. It would not change its SLs without also writing to some
        device, so its last survey is trusted if the devices have not changed since.
        """
        if manager is not self.managers.main:
            return
        if manager.short_cut is not None:
            truth = self.checker.snapshot(manager.at)
            survey = self._survey_of(manager, truth, self._access(truth))
        else:
            is_current = manager.survey is not None and manager.survey.digest == self.digest_of_devices()
            survey = manager.survey if is_current else None
        in_use = survey and self._survey_in_use(survey)
        self._last_survey = in_use and attrs.evolve(in_use, answers=())

    def _completed(self, truth: Snapshot, levels: ServiceLevels | None) -> Snapshot:
        """Add the SLs, the multicast tables and the hosts' memberships to a snapshot."""
        truth = truth.with_levels(levels, self.network)
        if not self._has_p_keys_or_multicast:
            return truth
        main = self.managers.main
        # A manager that ends by itself, as `opensm -o` does, is gone before hosts can join. No membership is expected.
        has_quit = main is not None and not main.running and not main.was_stopped
        from emu.judge.partitions_and_multicast import with_multicast  # noqa: PLC0415 - importing it takes 5 ms

        return with_multicast(self.network, None if has_quit else self.memberships, truth)

    def _access(self, truth: Snapshot) -> "Access | None":
        if not self._has_p_keys_or_multicast:
            return None
        from emu.judge.partitions_and_multicast import access_in  # noqa: PLC0415 - importing it takes 5 ms

        return access_in(self.network, self.partitions, truth, has_groups=self.memberships is not None)

    @property
    def _has_p_keys_or_multicast(self) -> bool:
        written = (device.stored_blocks for device in self.network.devices.values())
        return bool(self.memberships or self.partitions or any(written))

    def _note_announcement(self, manager: RunningManager, kind: str, details: dict[str, Any]) -> None:
        if kind in ("manager_state", "manager_released"):
            details = {"at": self.network.fabric.label(manager.at), **details}
        self.recovery_log.note_announcement(manager, kind, details)
        self.journal.record(kind, details)


def _answers_about(truth: Snapshot, survey: PathSurvey | None) -> list[Answer]:
    return [each for each in survey.answers if _has_ports(truth.fabric, *each.query[:2])] if survey else []


def _has_ports(fabric: Fabric, *ends: End) -> bool:
    return all(guid in fabric.nodes and port in fabric.nodes[guid].links for guid, port in ends)
