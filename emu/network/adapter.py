"""A host's adapter. It has no task: a fabric has many, and each is asked only a handful of things."""

from emu.fabric.model import Node
from emu.network.hardware import Arrival, Board, Device, DevicePort
from emu.network.port_state import Role


class Adapter(Device):
    """Like a switch, it serves one request at a time, and drops what its queue has no room for."""

    __slots__ = ("_begun",)
    is_switch = False

    def __init__(self, node: Node, board: Board) -> None:
        super().__init__(node, board)
        self.ports = {number: DevicePort(self, number, Role.HOST) for number in range(1, node.port_count + 1)}
        self.reset()

    def accept(self, arrival: Arrival) -> None:
        way_back, request = arrival
        kernel, pace = self.board.kernel, self.pace
        if not self.awake or len(self._begun) > pace.queue:
            way_back.send_reply(request, None, 0)
            return
        now_ns = kernel.now_ns
        self.free_ns = done_ns = (self.free_ns if self.free_ns > now_ns else now_ns) + pace.service_ns()
        if done_ns > now_ns + pace.slack_ns or self._begun:
            self._begun += (arrival,)
            kernel.call_at(done_ns, self._finish, arrival)
        else:
            way_back.send_reply(request, self.board.answer(way_back.entry, request, way_back.return_path), done_ns)

    def reset(self) -> None:
        super().reset()
        self._begun: tuple[Arrival, ...] = ()

    def _finish(self, arrival: Arrival) -> None:
        if self._begun and self._begun[0] is arrival:  # else it has lost power meanwhile
            self._begun, (way_back, request) = self._begun[1:], arrival
            reply = self.board.answer(way_back.entry, request, way_back.return_path) if self.awake else None
            way_back.send_reply(request, reply, self.board.kernel.now_ns)
