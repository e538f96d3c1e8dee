"""How far a sweep has got, for a progress bar."""

from emu.base.events import Event, Progress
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
            self._phase, self._sent_before = event.details["phase"], self._emulation.main_manager.smps_sent()
            self._expected = self._emulation.main_manager.expected_smps(self._phase)
            self._show()

    def _show(self) -> None:
        if self._phase:
            self._progress(self._phase, self._emulation.main_manager.smps_sent() - self._sent_before, self._expected)
