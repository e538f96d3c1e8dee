"""How far a sweep has got, for a progress bar."""

from emu.base.events import Event, Progress
from emu.base.limits import LFT_BLOCK_ENTRIES
from emu.scenario.emulation import Emulation


class SweepProgress:
    def __init__(self, emulation: Emulation, progress: Progress) -> None:
        self._emulation, self._progress = emulation, progress
        self._phase, self._sent_before, self._expected = "", 0, 0
        emulation.journal.observers.append(self._on_event)
        emulation.kernel.on_turn = self._show

    def _on_event(self, event: Event) -> None:
        if event.kind == "idle":
            self._phase = ""
        elif event.kind == "phase":
            self._phase, self._sent_before = event.details["phase"], self._emulation.station.smps_sent()
            self._expected = self._smps_in(self._phase)
            self._show()

    def _smps_in(self, phase: str) -> int:
        """At most, and 0 where it cannot be known."""
        own = self._emulation.station.own
        if own is None or (known := own.known).view is None or known.routing is None:
            return 0
        switches, lids = known.routing.tables.ports.shape
        expected: dict[str, int] = {
            "programming": switches * (lids // LFT_BLOCK_ENTRIES + 2) + lids,
            "activation": 4 * known.view.cable_count + 2 * switches,
        }
        return expected.get(phase, 0)

    def _show(self) -> None:
        if self._phase:
            self._progress(self._phase, self._emulation.station.smps_sent() - self._sent_before, self._expected)
