"""The manager's task: it does the work of each state in `states.py`, and answers traps and queries meanwhile."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias, TypeVar

import trio

from emu.base.attachment import Alarm
from emu.base.text import counted
from emu.kernel.core import NS_PER_S, Kernel
from emu.mad.driver import Incoming
from emu.mad.port import Port, driver_of
from emu.mad.requests import Request
from emu.manager.batches import Batch, BatchRunner, InterimPaths, Pause, RoundEnd, Steps
from emu.manager.configure import read_back
from emu.manager.configure.read_back import Finding, ReadBack
from emu.manager.database import SubnetDatabase
from emu.manager.discovery.light_sweep import ChangeSeenError, LightSweeps
from emu.manager.discovery.survey import node_at
from emu.manager.election import Election
from emu.manager.rare import RarePath
from emu.manager.sa.administration import Administrator
from emu.manager.sa.records import Records
from emu.manager.settings import ManagerSettings
from emu.manager.states import Event, Schedule, State, SweepRequest
from emu.manager.sweep import HeavySweep, Outcome
from emu.wire import mad
from emu.wire.attributes import TRAP_LINK_STATE_CHANGE, ManagerState, SMInfo, trap_number

T = TypeVar("T")
Announce: TypeAlias = Callable[[str, dict[str, Any]], None]
"""Takes the kind of an event and its details."""

_TRAP_HOLD_OFF_NS = 100_000  # one fault raises traps at several switches
_JOIN_HOLD_OFF_NS = 1_000_000  # hosts join in crowds
_MAX_SWEEPS_IN_A_ROW = 12
_MAX_PARTIAL_SWEEPS = 3


class Manager:
    def __init__(self, port: Port, kernel: Kernel, settings: ManagerSettings, announce: Announce) -> None:
        self._driver = driver = driver_of(port)
        self._kernel = kernel
        self._settings = settings
        self._announce = announce
        driver.client.in_batches = True
        driver.client.on_news = driver.nudge
        self.batches = BatchRunner(driver.client)
        own = SMInfo(port.guid, settings.priority, ManagerState.DISCOVERING)
        self.election = Election(own, lambda: driver.client.sent + kernel.now_ns // NS_PER_S, self._on_new_state)
        self.db = SubnetDatabase()
        records = Records(self.db, settings, self.election.own_info)
        self.sa = Administrator(driver, records, settings.subnet_prefix)
        self.last_sweep: HeavySweep | None = None
        self.sweeps = 0
        self.schedule = Schedule()
        self._light_sweeps = LightSweeps(self.db, may_spare=settings.read_back)
        self._read_back = ReadBack(self.db, settings)
        self._alarm = Alarm(kernel, driver.nudge)

    @property
    def partial(self) -> bool:
        return self.last_sweep is None or self.last_sweep.outcome in (Outcome.PARTIAL, Outcome.DISTURBED)

    @property
    def serves_hosts(self) -> bool:
        return self.election.state is not ManagerState.STANDBY

    def prepare_for_losses(self) -> None:
        """Work out now what the first update would need."""
        if (routing := self.db.routes.routing) and not routing.tables.service_levels:
            from emu.routing.updates.memory import TurnMemory  # noqa: PLC0415 - it takes 4 ms

            self.db.installed.turns = TurnMemory.of(routing.fabric, routing.tables)

    def warnings(self) -> list[str]:
        db = self.db
        sweep = self.last_sweep
        found = sweep.warnings() if sweep else []
        if sweep and sweep.outcome is Outcome.DISTURBED:
            found.append("the result is partial: the fabric kept changing, or stopped answering, during the sweeps")
        if self.election.contested:
            found.append("another master has not handed over, so this one has configured nothing since")
        liars = [db.discovered.view.nodes[guid].label for guid in db.liars] if db.discovered.view else []
        found += [f"{name} keeps acknowledging Sets that it does not hold when it is read back" for name in liars]
        if db.addresses.ports_with_other_lmc:
            found.append(
                f"{counted(db.addresses.ports_with_other_lmc, 'port')} had an LMC other than {self._settings.lmc}"
            )
        found += db.multicast.warnings() if db.multicast else []
        if db.routes.error is not None:
            outcome = "the old tables stay" if db.routes.routing else "no tables were installed"
            error = str(db.routes.error).rpartition("\n")[2]  # a crash has its traceback before that
            found.append(f"routing failed, so {outcome}: {error}")
        return found + (db.routes.routing.warnings if db.routes.routing else [])

    def request_sweep(self, reason: str, delay_ns: int = 0, *, whole: bool = True) -> None:
        schedule = self.schedule
        schedule.request.add(reason, whole=whole)
        schedule.sweep_due_ns = min(schedule.sweep_due_ns, self._kernel.now_ns + delay_ns)
        self._alarm.ring_by(max(schedule.sweep_due_ns, self._kernel.now_ns))

    async def run(self) -> NoReturn:
        self._driver.nudge()
        await self._driver.inbox.open()
        await self._let_others_act()
        self._restart_read_back_timer()
        work = {
            State.IDLE: self._idle,
            State.HOLDING_OFF: self._hold_off,
            State.LIGHT_SWEEP: self._look_for_changes,
            State.HEAVY_SWEEPS: self._sweep_until_quiet,
            State.READ_BACK: self._read_a_share,
            State.IDLE_READ_BACK: self._read_a_share,
            State.MENDING: self._mend,
            State.FINISHED: self._finish,
        }
        while True:
            await work[self.schedule.state]()
            if self.schedule.advance(self._kernel.now_ns) is Event.SWEEP_TIMER:
                self.batches.expect_less_loss()

    def stop(self) -> None:
        """Fall silent at once. The caller cancels `run`, and closes the port."""
        self._announce = lambda kind, details: None
        self._alarm.cancel()
        self.sa.close()

    async def _idle(self) -> None:
        while not self.schedule.is_sweep_asked_for and self._kernel.now_ns < self.schedule.next_due_ns:
            await self._attend_until(self.schedule.next_due_ns)

    async def _hold_off(self) -> None:
        while self._kernel.now_ns < self.schedule.next_due_ns:
            await self._attend_until(self.schedule.next_due_ns)

    async def _finish(self) -> None:
        self.schedule.sweep_due_ns = self._kernel.now_ns + self._settings.sweep_interval_ns
        self._announce("idle", {})

    async def _look_for_changes(self) -> None:
        view = self.db.discovered.view
        if self.election.state is ManagerState.STANDBY:
            self._announce("poll", {})
            if not await self._perform(self.election.poll()):
                self.db.rare_paths.add(RarePath.TAKEOVER)
                self.request_sweep("no master")
        elif self.partial or self.election.contested:
            self.request_sweep("unanswered requests" if self.partial else "another master", whole=False)
        elif self.db.multicast and self.db.multicast.membership.changed:
            self.request_sweep("multicast", whole=False)
        elif view is None or not view.switches:
            self.request_sweep("no switch to ask")  # only a switch remembers that a link bounced
        else:
            self._announce("light_sweep", {})
            if not await self._perform(self._light_sweeps.steps()):
                self.db.rare_paths.add(RarePath.CHANGE_WITHOUT_TRAP)
                self.request_sweep("light sweep", whole=False)
            elif not await self._perform(self.election.poll()):
                self.request_sweep("another manager")

    async def _read_a_share(self) -> None:
        sweep = self.last_sweep
        self._read_back.pause_ns = read_back.PERIOD_NS
        if self.election.is_master and sweep and sweep.outcome in (Outcome.COMPLETE, Outcome.PARTIAL):
            liars = self.db.liars
            if finding := await self._perform(self._read_back.steps(self._kernel.now_ns)):
                of_ports = finding is Finding.WRONG_PORTS
                self.db.rare_paths.add(RarePath.WRONG_PORT if of_ports else RarePath.WRONG_TABLE)
                self.request_sweep("read-back", whole=of_ports)
            elif liars != self.db.liars:
                self.request_sweep("read-back", whole=False)
        self._restart_read_back_timer()

    async def _mend(self) -> None:
        await self._sweep_until_quiet()
        self._restart_read_back_timer()

    def _restart_read_back_timer(self) -> None:
        self.schedule.read_back_due_ns = self._kernel.now_ns + self._read_back.pause_ns

    async def _sweep_until_quiet(self) -> None:
        schedule = self.schedule
        partial_sweeps = 0
        for _ in range(_MAX_SWEEPS_IN_A_ROW):
            if not schedule.is_sweep_asked_for:
                return
            before = self.last_sweep
            sweep = await self._heavy_sweep()
            if sweep.outcome is Outcome.DISTURBED:
                schedule.request.add("change during the sweep")
            elif sweep.outcome is Outcome.PARTIAL:
                partial_sweeps += 1
                # Silence that is the same as last time will not end by asking again at once.
                as_before = before is not None and len(before.unanswered) == len(sweep.unanswered)
                if partial_sweeps < _MAX_PARTIAL_SWEEPS and not as_before:
                    schedule.request.add("unanswered requests")
            elif self.election.state is ManagerState.STANDBY and not await self._perform(self.election.poll()):
                schedule.request.add("no master")
        schedule.request.reason = None  # the periodic sweep tries again

    async def _heavy_sweep(self) -> HeavySweep:
        db = self.db
        client = self._driver.client
        request = self.schedule.request
        self.schedule.request = SweepRequest()
        db.discovered.can_revisit &= not request.whole
        self.sweeps += 1
        sent = client.sent
        blocks = self.batches.blocks_written
        thorough = self.sweeps > 1 and self.partial and not db.discovered.can_revisit
        sweep = HeavySweep(db, self._settings, self.election, client.queue, thorough)
        self._announce("sweep_started", {"sweep": self.sweeps, "reason": request.reason})
        await self._perform(sweep.steps())
        self.last_sweep = sweep
        self._read_back.read_in_full.clear()
        self._light_sweeps.end_calm()
        self.sa.publish(db.routes.routing)
        if db.routes.took_over and db.discovered.view is not None:
            # The last Sets of the manager before this one may still be on their way, and its P_Keys be in place.
            for guid in db.discovered.view.nodes:
                self._doubt(guid)
            db.routes.took_over = False
        counts = {"smps": client.sent - sent, "blocks_sent": self.batches.blocks_written - blocks}
        details = {"sweep": self.sweeps, "outcome": sweep.outcome.value, **counts, "warnings": self.warnings()}
        self._announce("sweep_finished", details | {"rare_paths": self._take_rare_paths(sweep)})
        return sweep

    def _take_rare_paths(self, sweep: HeavySweep) -> list[str]:
        signs = {
            RarePath.DUPLICATE_GUID: sweep.duplicates,
            RarePath.LIAR: self.db.liars,
            RarePath.MORE_ROUNDS: self.batches.gave_more_rounds,
            RarePath.TWO_MASTERS: self.election.contested,
        }
        taken = self.db.rare_paths | {path for path, sign in signs.items() if sign}
        self.db.rare_paths = set()
        self.batches.gave_more_rounds = False
        return sorted(path.value for path in taken)

    async def _perform(self, steps: Steps[T]) -> T | None:
        """The result of the steps, or None if they were given up."""
        try:
            step = next(steps)
            while True:
                if not isinstance(step, Batch):
                    await self._pass(step)
                    step = next(steps)
                    continue
                try:
                    failed = await self._ask(step)
                except ChangeSeenError as change:
                    self.batches.abandon()
                    step = steps.throw(change)
                    continue
                if failed is None:
                    self.db.rare_paths.add(RarePath.BATCH_GIVEN_UP)
                    return None
                step = steps.send(failed)
        except StopIteration as end:
            self.batches.note_finished()
            result: T = end.value
            return result
        finally:
            steps.close()

    async def _pass(self, mark: RoundEnd | Pause | InterimPaths | str) -> None:
        """What comes between batches. A scenario may be waiting for it."""
        if isinstance(mark, str):
            self._announce("phase", {"sweep": self.sweeps, "phase": mark})
        elif isinstance(mark, RoundEnd):
            self._announce("update_round", {"sweep": self.sweeps, "clears": mark.clears})
            await self._wait(mark.wait_ns)
        elif isinstance(mark, Pause):
            await self._wait(mark.wait_ns)
        else:
            self.sa.publish(mark.routing)
            await self._wait(0 if self.sa.has_told_all else mark.wait_ns)
            self._announce("interim_paths", {"sweep": self.sweeps, "all_told": self.sa.has_told_all})
        await self._let_others_act()

    async def _wait(self, time_ns: int) -> None:
        until_ns = self._kernel.now_ns + time_ns
        while self._kernel.now_ns < until_ns:
            await self._attend_until(until_ns)

    async def _attend_until(self, time_ns: int) -> None:
        """Deal with one letter, or wake at this time."""
        self._alarm.ring_at(time_ns)
        await self._attend()

    async def _ask(self, batch: Batch) -> list[Request] | None:
        """The requests that failed, or None if the batch was given up."""
        batches = self.batches
        schedule = self.schedule
        batches.start(batch)
        while True:
            if batches.may_give_up and schedule.request.link_changed:
                batches.give_up()
                await self._wait(_TRAP_HOLD_OFF_NS)
                return None
            if not batches.advance():
                return batches.failed
            if batches.may_give_up and not schedule.is_sweep_asked_for and batches.has_gone_silent:
                self.request_sweep("silence")
            timed_out = await self._attend()
            # Once a trap has told of a change, silence means that this batch's paths are out of date.
            if batches.may_give_up and timed_out and schedule.is_sweep_asked_for:
                batches.give_up()
                return None

    async def _attend(self) -> bool:
        """Wait for a letter, and deal with it. True if a request has timed out."""
        if isinstance(incoming := await self._driver.inbox.receive(), Incoming):
            self._answer(incoming)
        overdue, self._driver.client.overdue = self._driver.client.overdue, []
        for request, _ in overdue:
            may_undo = request.method == mad.SET and request.attribute not in (mad.SL_TO_VL_TABLE, mad.SM_INFO)
            if (
                may_undo
                and self.db.discovered.discovery
                and (node := node_at(self.db.discovered.discovery.nodes, request.path))
            ):
                self._doubt(node.guid)
        return any(late_reply is None for _, late_reply in overdue)

    def _answer(self, incoming: Incoming) -> None:
        packet = incoming.data
        in_charge = self.serves_hosts
        if mad.is_get_or_set(packet):  # SMInfo, which no agent takes
            reply, reason = self.election.answer(packet)
            self._driver.respond(incoming, reply)
            if reason == "handover":
                self.db.rare_paths.add(RarePath.HANDOVER)
                self.db.installed.programmer.forget()
            if reason is not None:
                self.request_sweep(reason)
        elif mad.is_smp(packet) and packet[mad.METHOD_AT] == mad.TRAP:
            number = trap_number(packet[mad.SMP_DATA])
            self._announce("trap", {"number": number, "lid": incoming.source_lid})
            self._driver.respond(incoming, mad.with_method(packet, mad.TRAP_REPRESS))
            if in_charge:
                self.schedule.request.link_changed |= number == TRAP_LINK_STATE_CHANGE
                self.request_sweep("trap", _TRAP_HOLD_OFF_NS, whole=number != TRAP_LINK_STATE_CHANGE)
        elif packet[mad.CLASS_AT] == mad.CLASS_ADMINISTRATION and packet[mad.METHOD_AT] != mad.REPORT and in_charge:
            if incoming.attribute == "MCMemberRecord" and incoming.method in ("Set", "Delete"):
                self._join_or_leave(incoming)
            else:
                self.sa.receive(incoming)

    def _join_or_leave(self, incoming: Incoming) -> None:
        """The answer goes out at once, and the trees follow with the next sweep."""
        if self.db.discovered.view is None:
            self._driver.respond(incoming, mad.refusal(incoming.data, mad.STATUS_BUSY))
            return
        multicast = self.db.start_multicast(self._settings)
        self._driver.respond(incoming, multicast.answer(incoming.data))
        if multicast.membership.changed:
            self.request_sweep("multicast", _JOIN_HOLD_OFF_NS, whole=False)

    async def _let_others_act(self) -> None:
        await self._kernel.after_others()
        await trio.lowlevel.checkpoint_if_cancelled()  # a wait that was woken ignores a stop

    def _doubt(self, guid: int) -> None:
        self._read_back.doubt(guid, self._kernel.now_ns + read_back.PERIOD_NS)

    def _on_new_state(self) -> None:
        if self.election.state is ManagerState.STANDBY:
            self.db.forget_subnet()
        self._announce("manager_state", {"state": self.election.state.name.lower()})
