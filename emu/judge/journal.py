"""The events of one run, and the tasks that wait for the next event of some kind."""

import logging
from collections.abc import Callable
from typing import Any

from emu.base.events import Event
from emu.kernel import Kernel, Waiter

EVENT_KINDS = (
    "sweep_started", "phase", "sweep_finished", "light_sweep", "idle", "trap", "fault", "recovery", "deadlock",
    "client_attached", "client_detached", "manager_claimed", "manager_released", "manager_state", "poll",
    "update_round", "interim_paths",
)  # fmt: skip
_LOG = logging.getLogger("emu")


class Journal:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.events: list[Event] = []
        self.observers: list[Callable[[Event], None]] = []

    def record(self, kind: str, details: dict[str, Any]) -> None:
        event = Event(self._kernel.now_ns, kind, details)
        _LOG.debug("%d ns: %s %s", event.time_ns, kind, details)
        self.events.append(event)
        for observer in list(self.observers):
            observer(event)

    async def next_event(self, wanted: Callable[[Event], bool], reason: str, *, patient: bool = False) -> Event:
        waiter = Waiter(self._kernel, reason, patient=patient)
        found: list[Event] = []

        def look(event: Event) -> None:
            if wanted(event):
                found.append(event)
                waiter.wake()

        self.observers.append(look)
        try:
            await waiter.wait()
        finally:
            self.observers.remove(look)
        return found[0]
