"""The manager's task: it decides when to sweep, and puts each sweep's batches through the window."""

from collections.abc import Callable, Generator
from typing import Any, NoReturn, TypeAlias

import trio

from emu.base.port import Port
from emu.base.text import counted
from emu.kernel.core import NS_PER_S, Kernel, Waiter
from emu.manager.administration import Administrator
from emu.manager.programming import subject_of
from emu.manager.records import Records
from emu.manager.settings import ManagerSettings
from emu.manager.sweep import Batch, HeavySweep, Knowledge, Outcome, light_sweep
from emu.manager.window import Request, SmpWindow
from emu.wire import mad
from emu.wire.attributes import master_info, trap_number

Announce: TypeAlias = Callable[[str, dict[str, Any]], None]
"""Takes the kind of an event and its details."""

_TRAP_HOLD_OFF_NS = 100_000  # one fault raises traps at several switches
_MAX_SWEEPS_IN_A_ROW = 12
_MAX_PARTIAL_SWEEPS = 3
_MAX_ABANDONED_IN_A_ROW = 3


class Manager:
    def __init__(
        self, port: Port, kernel: Kernel, settings: ManagerSettings, announce: Announce, incarnation: int = 1
    ) -> None:
        """A restarted manager takes another `incarnation`, so that its TIDs differ from its predecessor's."""
        self._port, self._kernel, self._settings, self._announce = port, kernel, settings, announce
        self.window = SmpWindow(
            port, kernel, settings.max_smps, settings.timeout_ns, settings.retries, (incarnation << 40) + 1
        )
        self.window.on_stray_set, self.window.on_timeout = self._on_stray_set, self._on_timeout
        self.window.on_other_mad = self._receive
        self.known = Knowledge()
        self.last_sweep: HeavySweep | None = None
        self.sweeps = 0
        self.idle = False
        self._administrator = Administrator(port, kernel, Records(self.known, self._manager_info))
        self._wanted: str | None = "start"
        """Why a heavy sweep is due."""
        self._doubted: dict[int, int] = {}
        """Switches that a stray Set may change behind the manager's back, with the time until which it may."""
        self._abandoned = False
        self._abandoned_in_a_row = 0
        self._sleeper: Waiter | None = None

    @property
    def partial(self) -> bool:
        return self.last_sweep is None or self.last_sweep.outcome is not Outcome.COMPLETE

    def warnings(self) -> list[str]:
        known, sweep = self.known, self.last_sweep
        found = sweep.warnings() if sweep else []
        if sweep and sweep.outcome is Outcome.DISTURBED:
            found.append("the result is partial: the fabric kept changing, or stopped answering, during the sweeps")
        if known.ports_with_lmc:
            found.append(f"{counted(known.ports_with_lmc, 'port')} had an LMC above 0; only base LIDs are routed")
        if known.routing_error is not None:
            outcome = "the old tables stay" if known.routing else "no tables were installed"
            found.append(f"routing failed, so {outcome}: {known.routing_error}")
        return found + (known.routing.warnings if known.routing else [])

    def request_sweep(self, reason: str, delay_ns: int = 0) -> None:
        self._wanted, self.idle = self._wanted or reason, False
        if self._sleeper is not None:
            self._kernel.call_at(self._kernel.now_ns + delay_ns, Waiter.wake, self._sleeper)

    async def run(self) -> NoReturn:
        self._kernel.mark_as_service()
        await self._kernel.after_others()
        self._port.listen(self.window.receive)
        self._port.claim_manager(True)
        while True:
            if self._wanted is None:
                await self._look_for_changes()
            await self._sweep_until_quiet()
            await self._sleep()

    def stop(self) -> None:
        """Fall silent at once. The caller cancels `run`."""
        self._announce = lambda kind, details: None
        self._port.stop_listening(self.window.receive)
        self._port.claim_manager(False)
        self.window.abandon()
        self._administrator.publish(None)

    async def _sleep(self) -> None:
        self._sleeper = Waiter(self._kernel, "the next sweep")
        self._kernel.call_at(self._kernel.now_ns + self._settings.sweep_interval_ns, Waiter.wake, self._sleeper)
        self.idle = True
        self._announce("idle", {})
        await self._sleeper.wait()
        self.idle, self._sleeper = False, None

    async def _look_for_changes(self) -> None:
        if self.partial or self._doubted:
            self._wanted = "unanswered requests" if self.partial else "stray requests"
            return
        if self.known.view is not None and not self.known.view.switches:
            self._wanted = "no switch to ask"  # only a switch remembers that a link bounced
            return
        self._announce("light_sweep", {})
        if not await self._perform(light_sweep(self.known, self.window)):
            self._wanted = self._wanted or "light sweep"

    async def _sweep_until_quiet(self) -> None:
        partial_sweeps = 0
        for _ in range(_MAX_SWEEPS_IN_A_ROW):
            if self._wanted is None:
                return
            before = self.last_sweep
            sweep = await self._heavy_sweep()
            if sweep.outcome is Outcome.DISTURBED:
                self._wanted = self._wanted or "change during the sweep"
            elif sweep.outcome is Outcome.PARTIAL:
                partial_sweeps += 1
                # Silence that is the same as last time will not end by asking again at once.
                as_before = before is not None and len(before.unanswered) == len(sweep.unanswered)
                if partial_sweeps < _MAX_PARTIAL_SWEEPS and not as_before:
                    self._wanted = self._wanted or "unanswered requests"
        self._wanted = None  # the periodic sweep tries again

    async def _heavy_sweep(self) -> HeavySweep:
        reason, self._wanted = self._wanted, None
        self.sweeps += 1
        for guid in self._doubted:
            self.known.programmer.forget(guid)
        self._doubted = {guid: until_ns for guid, until_ns in self._doubted.items() if until_ns > self._kernel.now_ns}
        sent, blocks = self.window.sent, self.known.programmer.blocks_sent
        sweep = HeavySweep(self.known, self._settings, self.window, thorough=self.sweeps > 1 and self.partial)
        self._announce("sweep_started", {"sweep": self.sweeps, "reason": reason})
        await self._perform(sweep.steps())
        self.last_sweep = sweep
        self._administrator.publish(self.known.routing)
        if self.known.took_over and self.known.view is not None:
            # The last Sets of the manager before this one may still be on their way.
            for switch in self.known.view.switches:
                self._doubt(switch.guid)
            self.known.took_over = False
        counts = {"smps": self.window.sent - sent, "blocks_sent": self.known.programmer.blocks_sent - blocks}
        details = {"sweep": self.sweeps, "outcome": sweep.outcome.value, **counts, "warnings": self.warnings()}
        self._announce("sweep_finished", details)
        return sweep

    async def _perform(self, steps: Generator[Batch | str, None, bool | None]) -> bool | None:
        """The result of the steps, or None if they were given up."""
        self._abandoned = False
        try:
            while not self._abandoned:
                await trio.lowlevel.checkpoint_if_cancelled()  # a wait that was woken ignores a stop
                try:
                    step = next(steps)
                except StopIteration as end:
                    self._abandoned_in_a_row = 0
                    result: bool | None = end.value
                    return result
                if isinstance(step, Batch):
                    waiter = Waiter(self._kernel, "replies")
                    self.window.start(step.requests, waiter.wake, step.excuse)
                    await waiter.wait()
                else:
                    self._announce("phase", {"sweep": self.sweeps, "phase": step})
                    await self._kernel.after_others()  # a scenario may be waiting for this phase
        finally:
            steps.close()
        self._abandoned_in_a_row += 1
        return None

    def _on_timeout(self) -> None:
        """Once a trap has told of a change, silence means that this sweep's paths are out of date."""
        if self._wanted is not None and self._abandoned_in_a_row < _MAX_ABANDONED_IN_A_ROW:
            self._abandoned = True
            self.window.abandon()

    def _on_stray_set(self, request: Request) -> None:
        if request[2] in (mad.LINEAR_FORWARDING_TABLE, mad.SWITCH_INFO):
            self._doubt(subject_of(request).guid)

    def _doubt(self, guid: int) -> None:
        self._doubted[guid] = self._kernel.now_ns + self._settings.sweep_interval_ns

    def _manager_info(self) -> bytes:
        return master_info(self._port.guid, self.window.sent + self._kernel.now_ns // NS_PER_S)

    def _receive(self, packet: bytes, source_lid: int) -> None:
        if packet[1] == mad.CLASS_ADMINISTRATION and packet[3] != mad.REPORT:
            self._administrator.receive(packet, source_lid)
        elif packet[1] == mad.CLASS_LID_ROUTED and packet[3] == mad.TRAP:
            self._announce("trap", {"number": trap_number(packet[mad.SMP_DATA]), "lid": source_lid})
            self._port.send_mad(mad.with_method(packet, mad.TRAP_REPRESS), source_lid)
            self.request_sweep("trap", _TRAP_HOLD_OFF_NS)
        elif mad.is_smp(packet) and packet[3] in (mad.GET, mad.SET):  # SMInfo, which no agent takes
            response = mad.smp_response(packet, 0, self._manager_info())
            if packet[1] == mad.CLASS_DIRECTED:
                self._port.send_directed(response)
            else:
                self._port.send_mad(response, source_lid)
