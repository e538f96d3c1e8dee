"""The verdict on a manager's subnet, from what the devices hold and what its path service answers."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import trio

from emu.base.errors import UsageError
from emu.fabric.model import End, Fabric
from emu.fabric.tables import ServiceLevels
from emu.judge import asking
from emu.judge.auditor import Auditor
from emu.judge.inquiry import Hearing, Inquirer, Inquiry
from emu.judge.journal import Journal
from emu.judge.managers import Roster, RunningManager
from emu.judge.recovery import RecoveryLog
from emu.network.network import Network
from emu.network.snapshot import Snapshot
from emu.verify.checker import check, check_with_other_levels
from emu.verify.outcome import REFUSED_BY_A_PORT
from emu.verify.path_records import Answer, PathService, record_problems
from emu.verify.verdict import Verdict

if TYPE_CHECKING:
    from emu.fabric.partitions import Partitions
    from emu.judge.services import Memberships
    from emu.verify.access import Access

HOW_TO_ASK = "`await net.settle()` asks it"

_PAIRS_HEARD_AT_ONCE = 64
_FEWEST_PAIRS_HEARD_OVER_THE_WIRE = 512
_LOOPS_NOT_JUDGED = "credit loops are not judged: on SL 0 these routes hold one, and no manager tells each path's SL"


class Judged(NamedTuple):
    truth: Snapshot
    verdict: Verdict
    manager: RunningManager | None
    answers: Sequence[Answer]
    """Of its path service, about ports that are still there."""


class Judge:
    """It names no kind of manager: all that it knows of one comes through `RunningManager`."""

    def __init__(
        self, network: Network, partitions: "Partitions | None", usual_place: End, nursery: trio.Nursery
    ) -> None:
        self.network = network
        self.partitions = partitions
        self.journal = Journal(network.kernel)
        self.managers = Roster(network)
        self.auditor = Auditor(network)
        self.recovery_log = RecoveryLog(network, self.journal, self.auditor)
        self.memberships: Memberships | None = None
        """The hosts' side of multicast, once there is one."""
        self._usual_place = usual_place
        self._nursery = nursery
        self._hearing_is_due = False
        self._last_word: Hearing | None = None
        """Of the manager that ended last. Hosts go on with what it told them until another tells them more."""
        self.managers.before_end.append(self._keep_last_word)
        self.managers.observers.append(self._note_announcement)

    @property
    def manager_at(self) -> End:
        """Where the main manager sits, or would if one were started."""
        return main.at if (main := self.managers.main) else self._usual_place

    def observe(self) -> Snapshot:
        """The main manager's subnet, with the SLs that hosts are told."""
        truth = self.auditor.snapshot(self.manager_at)
        hearing = self._hearing(self.managers.main, truth, functools.partial(self._access, truth))
        return self._completed(truth, self._levels(hearing))

    def judge(self, manager: RunningManager | None = None, *, insist: bool = True) -> Judged:
        """By default, of the main manager's subnet.

        A manager that has yet to be heard makes it unsound. With `insist`, it is then heard as soon as time goes on,
        and it is an error if only its SLs could tell whether there is a credit loop.
        """
        manager = manager or self.managers.main
        bare = self.auditor.snapshot(manager.at if manager else self._usual_place)
        access = self._access(bare)
        hearing = self._hearing(manager, bare, lambda: access)
        is_unheard = manager is not None and manager.running and hearing is None
        truth = self._completed(bare, None if is_unheard else self._levels(hearing))
        verdict = attrs.evolve(self.auditor.verdict(truth), access=access)
        if hearing is not None and hearing.levels_by_lid is not None and verdict.sound:
            by_lid = self._completed(bare, hearing.levels_by_lid).tables
            verdict = attrs.evolve(check_with_other_levels(truth.fabric, truth.tables, by_lid), access=access)
        is_told = not is_unheard and any(each and each.levels_known for each in (hearing, self._last_word))
        levels_known = is_told or verdict.credit_loop is None or not self.levels_matter()
        if not levels_known:
            verdict = attrs.evolve(verdict, credit_loop=None)
            if insist and is_unheard and not verdict.failures:
                raise UsageError(
                    f"the verdict hangs on the SL of each path, which only the manager can tell; {HOW_TO_ASK}"
                )
        service = self._path_service(manager, hearing, truth, verdict, insist)
        if not levels_known:
            service = attrs.evolve(service, levels_known=False, problems=service.problems or [_LOOPS_NOT_JUDGED])
        return Judged(truth, attrs.evolve(verdict, path_service=service), manager, _answers_about(truth, hearing))

    async def hear(self) -> None:
        """Ask each manager that has no short cut for its SMInfo, and the master of each subnet for paths."""
        for subnet in self.managers.by_subnet():
            for manager in subnet:
                if manager.short_cut is None:
                    manager.polled_info = await asking.poll(self.network, manager.at)
                    manager.was_polled = True
        for subnet in self.managers.by_subnet():
            if (master := self.managers.foremost(subnet)).short_cut is None:
                await self._hear_over_the_wire(master)

    def allowed_pairs(self) -> Callable[[End, End], bool]:
        """Tells whether a host's port may talk to another: by the partitions file, or without one by its keys."""
        if not self._has_services:
            return lambda source, destination: True
        from emu.judge.services import pair_rule  # noqa: PLC0415 - it takes 5 ms

        return pair_rule(self.network, self.partitions, self.manager_at)

    def port_astray(self, subnet: Fabric, manager: End, *, hosts_only: bool = False) -> End | None:
        """The first that would send its traps and its path queries astray."""
        own, devices = self.network.port(manager), self.network.devices
        if self.auditor.all_hold_sm_lid(subnet, own.lid):
            return None
        for node, number in subnet.end_ports():
            held = devices[node.guid].ports[number].manager_lid
            if held != own.lid and not own.answers_to(held) and not (hosts_only and node.is_switch):
                return End(node.guid, number)
        return None

    def wrong_sm_lid(self, subnet: Fabric, manager: End, *, hosts_only: bool = False) -> str | None:
        if (end := self.port_astray(subnet, manager, hosts_only=hosts_only)) is None:
            return None
        held, own = self.network.port(end).manager_lid, self.network.port(manager).lid
        return f"{subnet.label(end)} holds SM LID {held}, and the master has LID {own}"

    def digest_of_devices(self) -> bytes:
        digest = hashlib.sha256(self.network.changes.to_bytes(8))
        for device in self.network.devices.values():
            digest.update(b"".join(device.stored_blocks.values()))
            for port in device.ports.values():
                digest.update(b"".join((port.info, port.lanes, *(port.lanes_by_input or {}).values())))
        for switch in self.network.switches():
            digest.update(switch.lft + switch.switch_info.linear_top.to_bytes(2))
        return digest.digest()

    def _path_service(
        self, manager: RunningManager | None, hearing: Hearing | None, truth: Snapshot, verdict: Verdict, insist: bool
    ) -> PathService:
        if manager is None or not manager.running:
            return PathService(state="absent")
        if verdict.failures:
            return PathService(state="unasked")
        if verdict.pairs and not (device := self.network.devices[manager.at.guid]).awake:
            return PathService(state="unasked", problems=[f"the path service is down, as {device.node.label} is hung"])
        if verdict.pairs and (astray := self.wrong_sm_lid(truth.fabric, manager.at, hosts_only=True)):
            return PathService(state="unasked", problems=[f"a host cannot look up paths: {astray}"])
        problems = record_problems(truth.fabric, truth.tables, verdict.access, _answers_about(truth, hearing))
        if hearing is None or not self._still_holds(manager, hearing, verdict, bool(problems)):
            if insist and not self._hearing_is_due:
                self._hearing_is_due = True
                self._nursery.start_soon(self._hear_unprompted, name="judge")
            unasked = f"the path service has not been asked since the last change; {HOW_TO_ASK}"
            return PathService(state="unasked", problems=[unasked] * verdict.sound)
        return PathService(
            state="asked",
            pairs=verdict.pairs,
            pairs_asked=hearing.pairs_asked,
            method=hearing.method,
            problems=problems,
        )

    async def _hear_unprompted(self) -> None:
        """For a script that does not settle, but checks again and again."""
        self.network.kernel.mark_as_service()
        await self.network.kernel.gate()
        await self.hear()
        self._hearing_is_due = False

    def _still_holds(self, manager: RunningManager, hearing: Hearing, verdict: Verdict, has_problems: bool) -> bool:
        """Answers from before a change count while they cover every host and still work, as hosts keep them too."""
        if manager.short_cut is not None or hearing.digest == self.digest_of_devices():
            return True
        hosts = (End(host.guid, port) for host in verdict.fabric.hosts for port in host.links)
        return not has_problems and hearing.hosts.issuperset(hosts)

    def _hearing(
        self, manager: RunningManager | None, truth: Snapshot, access: Callable[[], "Access | None"]
    ) -> Hearing | None:
        if manager is None or not manager.running:
            return None
        if (short_cut := manager.short_cut) is not None:
            planned = short_cut.planned_tables
            guess = planned.service_levels if planned else None
            inquirer = Inquirer(truth, access(), self.network.seed)
            inquiry = inquirer.inquire(_PAIRS_HEARD_AT_ONCE, guess, lambda: True, self.levels_matter)
            return asking.hear_at_once(self.network, inquiry, short_cut, manager.at)
        return manager.hearing

    async def _hear_over_the_wire(self, manager: RunningManager) -> None:
        """Where routes are broken, queries would only be lost on them."""
        digest, truth = self.digest_of_devices(), self.auditor.snapshot(manager.at)
        on_level_0 = check(truth.fabric, truth.tables, inactive=truth.inactive)
        broken = any(failure.outcome not in REFUSED_BY_A_PORT for failure in on_level_0.failures)
        if broken or self.wrong_sm_lid(truth.fabric, manager.at, hosts_only=True):
            return
        is_level_0_sound = on_level_0.credit_loop is None and not on_level_0.failures
        inquirer = Inquirer(truth, self._access(truth), self.network.seed)
        size = max(_FEWEST_PAIRS_HEARD_OVER_THE_WIRE, inquirer.host_count)
        inquiry: Inquiry = inquirer.inquire(size, None, lambda: is_level_0_sound, self.levels_matter)
        hearing = await asking.hear_over_the_wire(self.network, inquiry, manager.at)
        manager.hearing = attrs.evolve(hearing, digest=digest)

    def _levels(self, hearing: Hearing | None) -> ServiceLevels | None:
        return next((each.levels for each in (hearing, self._last_word) if each and each.levels_known), None)

    def levels_matter(self) -> bool:
        """Whether any port maps two SLs to different lanes."""
        ports = (port for device in self.network.devices.values() for port in device.ports.values())
        maps = {lanes for port in ports for lanes in (port.lanes, *(port.lanes_by_input or {}).values())}
        return any(len(set(lanes)) > 1 for lanes in maps)

    def _keep_last_word(self, manager: RunningManager) -> None:
        """A manager without a short cut may have changed its SLs since it was heard, but not without writing."""
        if manager is not self.managers.main:
            return
        if manager.short_cut is not None:
            truth = self.auditor.snapshot(manager.at)
            hearing = self._hearing(manager, truth, functools.partial(self._access, truth))
        else:
            is_current = manager.hearing is not None and manager.hearing.digest == self.digest_of_devices()
            hearing = manager.hearing if is_current else None
        if hearing is None or hearing.levels_known:
            self._last_word = hearing and attrs.evolve(hearing, answers=())

    def _completed(self, truth: Snapshot, levels: ServiceLevels | None) -> Snapshot:
        truth = truth.with_levels(levels, self.network)
        if not self._has_services:
            return truth
        main = self.managers.main
        has_quit = main is not None and not main.running and not main.was_stopped  # as `opensm -o` does before any join
        from emu.judge.services import with_multicast  # noqa: PLC0415 - it takes 5 ms

        return with_multicast(self.network, None if has_quit else self.memberships, truth)

    def _access(self, truth: Snapshot) -> "Access | None":
        if not self._has_services:
            return None
        from emu.judge.services import access_in  # noqa: PLC0415 - it takes 5 ms

        return access_in(self.network, self.partitions, truth, has_groups=self.memberships is not None)

    @property
    def _has_services(self) -> bool:
        """Whether there may be partitions or multicast tables to judge."""
        written = (device.stored_blocks for device in self.network.devices.values())
        return bool(self.memberships or self.partitions or any(written))

    def _note_announcement(self, manager: RunningManager, kind: str, details: dict[str, Any]) -> None:
        if kind in ("manager_state", "manager_released"):
            details = {"at": self.network.fabric.label(manager.at), **details}
        self.recovery_log.hear(manager, kind, details)
        self.journal.record(kind, details)


def _answers_about(truth: Snapshot, hearing: Hearing | None) -> list[Answer]:
    return [each for each in hearing.answers if _has_ports(truth.fabric, *each.query[:2])] if hearing else []


def _has_ports(fabric: Fabric, *ends: End) -> bool:
    return all(guid in fabric.nodes and port in fabric.nodes[guid].links for guid, port in ends)
