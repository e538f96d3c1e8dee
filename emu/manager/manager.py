"""The manager's task. It does the work of each state in `states.py`, and answers traps and queries as it waits."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias, TypeVar

import trio

from emu.base.attachment import Alarm
from emu.base.text import counted
from emu.kernel import NS_PER_S, Kernel
from emu.mad.client import Request
from emu.mad.port import Incoming, Port, driver_of
from emu.manager.batches import Batch, BatchRunner, ChangeSeenError, InterimPaths, Interlude, Pause, RoundEnd, Steps
from emu.manager.database import RarePath, SubnetDatabase
from emu.manager.election import Election
from emu.manager.read_back import PERIOD_NS, Finding, ReadBack
from emu.manager.sa import SubnetAdministrator
from emu.manager.settings import ManagerSettings
from emu.manager.states import Event, Schedule, State, SweepRequest
from emu.manager.sweep import HeavySweep, Outcome, light_sweep, redundant_switches
from emu.routing.contract import Routing
from emu.wire import mad
from emu.wire.attributes import TRAP_LINK_STATE_CHANGE, ManagerState, SMInfo, trap_number

T = TypeVar("T")
Announce: TypeAlias = Callable[[str, dict[str, Any]], None]
"""Takes the kind of an event and its details."""

_TRAP_HOLD_OFF_NS = 100_000  # one fault raises traps at several switches
_JOIN_HOLD_OFF_NS = 1_000_000  # many hosts join at about the same time
_WAIT_FOR_BUSY_HOSTS_NS = 100_000
_MOST_WAITS_FOR_BUSY_HOSTS = 1_000  # the queues of a deadlocked fabric do not empty
_MOST_SWEEPS_IN_A_ROW = 12
_MOST_PARTIAL_SWEEPS = 3
"""After so many heavy sweeps in a row, or so many with failed requests, the manager waits for the sweep timer."""
_MOST_GIVEN_UP_IN_A_ROW = 3
"""After so many sweeps were abandoned, the next ignores traps, so that a flapping link cannot stop all healing."""
_LIGHT_SWEEPS_OF_A_LONG_CALM = 30
"""After so many light sweeps in a row, further ones skip the `redundant_switches`, if read-back still visits those."""


class Manager:
    def __init__(self, port: Port, kernel: Kernel, settings: ManagerSettings, announce: Announce) -> None:
        self._kernel = kernel
        self._settings = settings
        self._announce = announce
        self._driver = driver_of(port)
        self._alarm = Alarm(kernel, self._driver.nudge)
        self._client = client = self._driver.client
        client.in_batches = True
        client.on_news = self._driver.nudge
        self.batches = BatchRunner(client)
        sm_info = SMInfo(port.guid, settings.priority, ManagerState.DISCOVERING)
        self.election = Election(sm_info, lambda: client.sent + kernel.now_ns // NS_PER_S, self._on_new_sm_state)
        self.db = SubnetDatabase(settings)
        self.sa = SubnetAdministrator(self._driver, self.db, self.election.own_info)
        self.schedule = Schedule()
        self.sweeps = 0
        """How many heavy sweeps have begun."""
        self._last_sweep: HeavySweep | None = None
        self._last_routing: Routing | None = None
        self._read_back = ReadBack(self.db)
        self._given_up_in_a_row = 0
        self._light_sweeps_in_a_row = 0
        self._redundant_switches: set[int] = set()

    @property
    def partial(self) -> bool:
        return self._last_sweep is None or self._last_sweep.outcome in (Outcome.PARTIAL, Outcome.DISTURBED)

    @property
    def serves_hosts(self) -> bool:
        return self.election.state is not ManagerState.STANDBY

    async def run(self) -> NoReturn:
        self._driver.nudge()
        await self._driver.inbox.open()
        await self._let_others_act()
        self._restart_read_back_timer()
        work = {
            State.IDLE: self._idle,
            State.HOLDING_OFF: self._hold_off,
            State.LIGHT_SWEEP: self._light_sweep,
            State.HEAVY_SWEEPS: self._heavy_sweeps,
            State.READ_BACK: self._read_back_a_share,
            State.IDLE_READ_BACK: self._read_back_a_share,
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
        self.sa.cancel_reports()

    def request_sweep(self, reason: str, delay_ns: int = 0, *, whole: bool = True) -> None:
        """Ask for a heavy sweep. If `whole` is false, the sweep may rediscover only what switches say has changed."""
        schedule = self.schedule
        schedule.request.add(reason, whole=whole)
        schedule.sweep_due_ns = min(schedule.sweep_due_ns, self._kernel.now_ns + delay_ns)
        self._alarm.ring_by(max(schedule.sweep_due_ns, self._kernel.now_ns))

    def prepare_for_losses(self) -> None:
        """Work out now what the first update would need, so that forked copies of this process share the work."""
        if (routing := self.db.routes.routing) and not routing.tables.service_levels:
            from emu.routing.updates.memory import TurnMemory  # noqa: PLC0415 - importing it takes 4 ms

            self.db.turns = TurnMemory.of(routing.fabric, routing.tables)

    def warnings(self) -> list[str]:
        db = self.db
        sweep = self._last_sweep
        found = sweep.warnings() if sweep else []
        if sweep and sweep.outcome is Outcome.DISTURBED:
            found.append("the result is partial: the fabric kept changing, or stopped answering, during the sweeps")
        if self.election.contested:
            found.append("another master has not handed over, so this one has configured nothing since")
        liars = [db.discovered.view.nodes[guid].label for guid in db.liars] if db.discovered.view else []
        found += [f"{name} keeps acknowledging Sets that it does not hold when it is read back" for name in liars]
        if count := db.lids.ports_with_other_lmc:
            found.append(f"{counted(count, 'port')} had an LMC other than {self._settings.lmc}")
        if db.multicast and not db.multicast.trees.is_safe:
            found.append("no multicast tree was found that is free of credit loops on these routes")
        if db.routes.error is not None:
            outcome = "the old tables stay" if db.routes.routing else "no tables were installed"
            error = str(db.routes.error).rpartition("\n")[2]  # a crash has its traceback before that
            found.append(f"routing failed, so {outcome}: {error}")
        return found + (db.routes.routing.warnings if db.routes.routing else [])

    # The work of each state

    async def _idle(self) -> None:
        while not self.schedule.is_sweep_asked_for and self._kernel.now_ns < self.schedule.next_due_ns:
            await self._serve_inbox(until_ns=self.schedule.next_due_ns)

    async def _hold_off(self) -> None:
        while self._kernel.now_ns < self.schedule.next_due_ns:
            await self._serve_inbox(until_ns=self.schedule.next_due_ns)

    async def _light_sweep(self) -> None:
        """Poll the master, or look for changes, unless a heavy sweep is due in any case."""
        db = self.db
        if self.election.state is ManagerState.STANDBY:
            self._announce("poll", {})
            if not await self._perform(self.election.poll()):
                db.rare_paths.add(RarePath.TAKEOVER)
                self.request_sweep("no master")
        elif self.partial or self.election.contested:
            self.request_sweep("unanswered requests" if self.partial else "another master", whole=False)
        elif db.multicast and db.multicast.groups.changed:
            self.request_sweep("multicast", whole=False)
        elif db.discovered.view is None or not db.discovered.view.switches:
            self.request_sweep("no switch to ask")  # only a switch remembers that a link bounced
        else:
            self._announce("light_sweep", {})
            self._light_sweeps_in_a_row += 1
            if self._light_sweeps_in_a_row == _LIGHT_SWEEPS_OF_A_LONG_CALM and self._settings.read_back:
                self._redundant_switches = redundant_switches(db)
            if not await self._perform(light_sweep(db, left_out=self._redundant_switches)):
                db.rare_paths.add(RarePath.CHANGE_WITHOUT_TRAP)
                self.request_sweep("light sweep", whole=False)
            elif not await self._perform(self.election.poll()):
                self.request_sweep("another manager")

    async def _heavy_sweeps(self) -> None:
        """Sweep until no further sweep is asked for, or too many have been. The sweep timer then tries again."""
        schedule = self.schedule
        partial_sweeps = 0
        for _ in range(_MOST_SWEEPS_IN_A_ROW):
            if not schedule.is_sweep_asked_for:
                return
            before = self._last_sweep
            sweep = await self._heavy_sweep()
            if sweep.outcome is Outcome.DISTURBED:
                schedule.request.add("change during the sweep")
            elif sweep.outcome is Outcome.PARTIAL:
                partial_sweeps += 1
                # If as many requests failed as in the last sweep, another sweep at once would fare no better.
                is_as_before = before is not None and len(before.unanswered) == len(sweep.unanswered)
                if partial_sweeps < _MOST_PARTIAL_SWEEPS and not is_as_before:
                    schedule.request.add("unanswered requests")
            elif self.election.state is ManagerState.STANDBY and not await self._perform(self.election.poll()):
                schedule.request.add("no master")
        schedule.request.reason = None

    async def _heavy_sweep(self) -> HeavySweep:
        db = self.db
        request, self.schedule.request = self.schedule.request, SweepRequest()
        db.discovered.can_revisit &= not request.whole
        self.sweeps += 1
        smps_before = self._client.sent
        blocks_before = self.batches.blocks_written
        thorough = self.sweeps > 1 and self.partial and not db.discovered.can_revisit
        sweep = HeavySweep(db, self.election, self._client.queue, thorough)
        self._announce("sweep_started", {"sweep": self.sweeps, "reason": request.reason})
        await self._perform(sweep.steps())
        self._last_sweep = sweep
        self._read_back.cables_probed.clear()
        self._light_sweeps_in_a_row = 0
        self._redundant_switches = set()
        self.sa.publish(db.routes.routing)
        self._greet_newcomers()
        if db.routes.took_over and db.discovered.view is not None:
            # The previous manager's last Sets may still be on their way, and its P_Keys may still be in place.
            for guid in db.discovered.view.nodes:
                self._read_back.doubt(guid, self._kernel.now_ns)
            db.routes.took_over = False
        details = {
            "sweep": self.sweeps,
            "outcome": sweep.outcome.value,
            "smps": self._client.sent - smps_before,
            "blocks_sent": self.batches.blocks_written - blocks_before,
            "warnings": self.warnings(),
            "rare_paths": self._take_rare_paths(sweep),
        }
        self._announce("sweep_finished", details)
        return sweep

    def _greet_newcomers(self) -> None:
        """Greet the hosts that may have had another manager: all after a takeover, and later any that join."""
        routes = self.db.routes
        earlier = None if routes.took_over else self._last_routing
        routing = self._last_routing = routes.routing
        if routing is None or not (earlier or routes.took_over):
            return
        if newcomers := routing.tables.lids.keys() - (earlier.tables.lids.keys() if earlier else ()):
            ports = (host.address(port) for host in routing.fabric.hosts for port in host.links)
            self.sa.greet(port.lid for port in ports if port.guid in newcomers)

    def _take_rare_paths(self, sweep: HeavySweep) -> list[str]:
        signs = {
            RarePath.DUPLICATE_GUID: sweep.duplicates,
            RarePath.LIAR: self.db.liars,
            RarePath.MORE_ROUNDS: self.batches.retried_for_loss,
            RarePath.TWO_MASTERS: self.election.contested,
        }
        taken = self.db.rare_paths | {path for path, sign in signs.items() if sign}
        self.db.rare_paths = set()
        self.batches.retried_for_loss = False
        return sorted(path.value for path in taken)

    async def _read_back_a_share(self) -> None:
        sweep = self._last_sweep
        self._read_back.pause_ns = PERIOD_NS
        if self.election.is_master and sweep and sweep.outcome in (Outcome.COMPLETE, Outcome.PARTIAL):
            liars = self.db.liars
            if finding := await self._perform(self._read_back.steps(self._kernel.now_ns)):
                is_of_ports = finding is Finding.WRONG_PORTS
                self.db.rare_paths.add(RarePath.WRONG_PORT if is_of_ports else RarePath.WRONG_TABLE)
                self.request_sweep("read-back", whole=is_of_ports)
            elif liars != self.db.liars:  # routes avoid the liars
                self.request_sweep("read-back", whole=False)
        self._restart_read_back_timer()

    async def _mend(self) -> None:
        await self._heavy_sweeps()
        self._restart_read_back_timer()

    async def _finish(self) -> None:
        self.schedule.sweep_due_ns = self._kernel.now_ns + self._settings.sweep_interval_ns
        self._announce("idle", {})

    def _restart_read_back_timer(self) -> None:
        self.schedule.read_back_due_ns = self._kernel.now_ns + self._read_back.pause_ns

    # Running a generator of batches

    async def _perform(self, steps: Steps[T]) -> T | None:
        """Run the steps to their end and return their result, or return None if one of their batches is given up."""
        try:
            step = next(steps)
            while True:
                if not isinstance(step, Batch):
                    await self._take_interlude(step)
                    step = next(steps)
                    continue
                try:
                    failed = await self._send(step)
                except ChangeSeenError as change:
                    self.batches.abandon()
                    step = steps.throw(change)
                    continue
                if failed is None:
                    self._given_up_in_a_row += 1
                    self.db.rare_paths.add(RarePath.BATCH_GIVEN_UP)
                    return None
                step = steps.send(failed)
        except StopIteration as end:
            self._given_up_in_a_row = 0
            result: T = end.value
            return result
        finally:
            steps.close()

    async def _send(self, batch: Batch) -> list[Request] | None:
        """Return the requests that failed, or None if the batch is given up because its directed paths are stale."""
        batches = self.batches
        schedule = self.schedule
        may_give_up = self._given_up_in_a_row < _MOST_GIVEN_UP_IN_A_ROW
        batches.start(batch)
        while True:
            if may_give_up and schedule.request.link_changed:
                batches.abandon()
                await self._sleep(_TRAP_HOLD_OFF_NS)
                return None
            if not batches.advance():
                return batches.failed
            if may_give_up and not schedule.is_sweep_asked_for and batches.has_gone_silent:
                self.request_sweep("silence")
            has_timed_out = await self._serve_inbox()
            if may_give_up and has_timed_out and schedule.is_sweep_asked_for:
                batches.abandon()
                return None

    async def _take_interlude(self, interlude: Interlude) -> None:
        match interlude:
            case str(phase):
                self._announce("phase", {"sweep": self.sweeps, "phase": phase})
            case Pause(wait_ns):
                await self._sleep(wait_ns)
            case RoundEnd(clears, wait_ns):
                self._announce("update_round", {"sweep": self.sweeps, "clears": clears})
                await self._sleep(wait_ns)
            case InterimPaths(routing, wait_ns):
                self.sa.publish(routing)
                if not self.sa.has_told_all:
                    await self._wait_for_old_packets(wait_ns)
                self._announce("interim_paths", {"sweep": self.sweeps, "all_told": self.sa.has_told_all})
        await self._let_others_act()  # a scenario may be waiting for this very moment

    async def _wait_for_old_packets(self, wait_ns: int) -> None:
        """Wait for the hosts to send what they have queued, and then `wait_ns` for it to cross the fabric."""
        for _ in range(_MOST_WAITS_FOR_BUSY_HOSTS):
            await self._sleep(_WAIT_FOR_BUSY_HOSTS_NS)
            if not self.sa.has_busy_hosts:
                break
        await self._sleep(wait_ns)

    async def _let_others_act(self) -> None:
        await self._kernel.after_others()
        await trio.lowlevel.checkpoint_if_cancelled()  # a wait that was already woken does not raise Cancelled

    async def _sleep(self, time_ns: int) -> None:
        until_ns = self._kernel.now_ns + time_ns
        while self._kernel.now_ns < until_ns:
            await self._serve_inbox(until_ns)

    # Traps, SMInfo and SA requests

    async def _serve_inbox(self, until_ns: int | None = None) -> bool:
        """Wait for a MAD, for news of a request, or until `until_ns`. Return True if a request has timed out."""
        if until_ns is not None:
            self._alarm.ring_at(until_ns)
        if isinstance(incoming := await self._driver.inbox.receive(), Incoming):
            self._answer(incoming)
        overdue, self._client.overdue = self._client.overdue, []
        discovery = self.db.discovered.discovery
        for request, _ in overdue:
            # A copy of this Set may yet arrive, and undo a later one.
            is_stray = request.method == mad.SET and request.attribute not in (mad.SL_TO_VL_TABLE, mad.SM_INFO)
            if is_stray and discovery and (node := discovery.node_at(request.path)):
                self._read_back.doubt(node.guid, self._kernel.now_ns)
        return any(late_reply is None for _, late_reply in overdue)

    def _answer(self, incoming: Incoming) -> None:
        packet = incoming.data
        method = packet[mad.METHOD_AT]
        if mad.is_get_or_set(packet):  # the SMA answers every Get and Set except those of SMInfo
            self._answer_sm_info(incoming)
        elif mad.is_smp(packet) and method == mad.TRAP:
            self._answer_trap(incoming)
        elif packet[mad.CLASS_AT] == mad.CLASS_ADMINISTRATION and method != mad.REPORT and self.serves_hosts:
            if incoming.attribute == "MCMemberRecord" and incoming.method in ("Set", "Delete"):
                self._answer_join_or_leave(incoming)
            else:
                self.sa.receive(incoming)

    def _answer_sm_info(self, incoming: Incoming) -> None:
        reply, reason = self.election.answer(incoming.data)
        self._driver.respond(incoming, reply)
        if reason == "handover":
            self.db.rare_paths.add(RarePath.HANDOVER)
            self.db.programmer.forget_all()
        if reason is not None:
            self.request_sweep(reason)

    def _answer_trap(self, incoming: Incoming) -> None:
        number = trap_number(incoming.data[mad.SMP_DATA])
        self._announce("trap", {"number": number, "lid": incoming.source_lid})
        self._driver.respond(incoming, mad.with_method(incoming.data, mad.TRAP_REPRESS))
        if self.serves_hosts:
            self.schedule.request.link_changed |= number == TRAP_LINK_STATE_CHANGE
            self.request_sweep("trap", _TRAP_HOLD_OFF_NS, whole=number != TRAP_LINK_STATE_CHANGE)

    def _answer_join_or_leave(self, incoming: Incoming) -> None:
        """The response goes out at once, and the multicast tables follow with the next sweep."""
        if self.db.discovered.view is None:
            self._driver.respond(incoming, mad.refusal(incoming.data, mad.STATUS_BUSY))
            return
        multicast = self.db.start_multicast()
        self._driver.respond(incoming, multicast.answer(incoming.data))
        if multicast.groups.changed:
            self.request_sweep("multicast", _JOIN_HOLD_OFF_NS, whole=False)

    def _on_new_sm_state(self) -> None:
        if self.election.state is ManagerState.STANDBY:
            self.db.clear()
        self._announce("manager_state", {"state": self.election.state.name.lower()})
