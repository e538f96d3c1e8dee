"""A host's adapter. It has no task: a fabric has many, and each is asked only a handful of things."""

from emu.fabric.model import Node
from emu.network.devices.hardware import Arrival, Board, Device, DevicePort
from emu.network.devices.port_state import Role


class Adapter(Device):
    """Like a switch, it serves one request at a time, and drops what its queue has no room for."""

    __slots__ = ("_unanswered",)
    is_switch = False

    def __init__(self, node: Node, board: Board) -> None:
        super().__init__(node, board)
        self.ports = {number: DevicePort(self, number, Role.HOST) for number in range(1, node.port_count + 1)}
        self.reset()

    def accept(self, arrival: Arrival) -> None:
        if not self.awake or len(self._unanswered) > self.pace.queue:
            way_back, request = arrival
            way_back.send_reply(request, None, 0)
        elif self._unanswered or not self._serve(arrival):
            self._unanswered += (arrival,)

    def reset(self) -> None:
        super().reset()
        self._unanswered: tuple[Arrival, ...] = ()
        """The request that is being served, and those that wait."""

    def _serve(self, arrival: Arrival) -> bool:
        """False if the answer has to wait for `_finish`."""
        kernel, pace = self.board.kernel, self.pace
        now_ns = kernel.now_ns
        self.free_ns = done_ns = (self.free_ns if self.free_ns > now_ns else now_ns) + pace.service_ns()
        if done_ns > now_ns + pace.slack_ns:
            kernel.call_at(done_ns, self._finish, [arrival])  # in a list, or it would pass for an SMP on its way
            return False
        self._answer(arrival, done_ns)
        return True

    def _answer(self, arrival: Arrival, departure_ns: int) -> None:
        way_back, request = arrival
        reply = self.board.answer(way_back.entry, request, way_back.return_path) if self.awake else None
        way_back.send_reply(request, reply, departure_ns)

    def _finish(self, served: list[Arrival]) -> None:
        (arrival,) = served
        if self._unanswered and self._unanswered[0] is arrival:  # else it has lost power meanwhile
            self._answer(arrival, self.board.kernel.now_ns)
            self._unanswered = self._unanswered[1:]
            while self._unanswered and self._serve(self._unanswered[0]):
                self._unanswered = self._unanswered[1:]
