"""The election of a master among several managers, by SMInfo.

A *rival* is any other manager. It is *better* if it has a higher priority, or the same priority and a lower port GUID.
A manager that finds a master, or a better rival that is still discovering, stands by and polls that rival. A master
that finds a better rival hands over. Each SMInfo request carries its sender's own SMInfo, so a poll also tells a master
that it is outranked. A manager accepts a handover in any state, so a handover cannot leave both managers in standby.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from emu.mad.client import Request
from emu.manager.batches import Batch, Steps
from emu.manager.discovery.exploration import Discovery
from emu.wire import mad
from emu.wire.attributes import ManagerControl, ManagerState, SMInfo
from emu.wire.port_info import IS_SM, IS_SM_AT


class Rival(NamedTuple):
    path: bytes
    info: SMInfo


class Election:
    def __init__(self, own: SMInfo, activity: Callable[[], int], on_change: Callable[[], None]) -> None:
        self._own = own
        self._activity = activity
        self._on_change = on_change
        self._watched: list[Rival] = []
        """The managers to poll. A standby polls the manager that it yielded to, and a master polls all its rivals."""
        self.contested = False
        """Whether an outranked master has yet to hand over. Until it does, each master would undo the other's work."""

    @property
    def state(self) -> ManagerState:
        return ManagerState(self._own.state)

    @property
    def is_master(self) -> bool:
        return self._own.state == ManagerState.MASTER

    def own_info(self) -> SMInfo:
        self._own.activity = self._activity()
        return self._own

    def contest(self, discovery: Discovery) -> Steps[bool]:
        """Ask the other managers that discovery has found. Return True if this one is to configure the subnet."""
        rivals = yield from self._ask(list(_paths_to_managers(discovery)))
        rivals.sort(key=lambda rival: (-rival.info.priority, rival.info.port_guid))
        masters = [rival for rival in rivals if rival.info.state == ManagerState.MASTER]
        better = [rival for rival in rivals if rival.info.outranks(self._own)]
        starting = [rival for rival in better if rival.info.state == ManagerState.DISCOVERING]
        self.contested = False
        if not self.is_master and (masters or starting):
            self._become(ManagerState.STANDBY, (masters + starting)[:1])
            return False
        self._become(ManagerState.MASTER, rivals)
        for heir in (rival for rival in better if rival not in starting):
            handover = Request(heir.path, mad.SET, mad.SM_INFO, ManagerControl.HANDOVER, self.own_info().pack())
            failed = yield Batch([handover])
            if not failed or heir in masters:
                self._become(ManagerState.STANDBY, [heir])
                return False
        self.contested = bool(masters)
        return not masters

    def poll(self) -> Steps[bool]:
        """Return True if the other managers are as they were. If not, a standby goes back to discovering."""
        watched = self._watched
        state = self.state
        answers = yield from self._ask([rival.path for rival in watched])
        if self.state is not state:  # by a handover, meanwhile
            return False
        same = {rival.info.port_guid for rival in answers} == {rival.info.port_guid for rival in watched}
        if self.is_master:
            return same and not any(self._challenges(rival.info) for rival in answers)
        if not same or any(rival.info.state == ManagerState.STANDBY for rival in answers):
            self._become(ManagerState.DISCOVERING, [])
        return self.state is ManagerState.STANDBY

    def answer(self, request: bytes) -> tuple[bytes, str | None]:
        """The reply to a rival's SMInfo request, and the reason for a sweep if the request calls for one."""
        header = mad.read_header(request)
        sender = SMInfo.unpack(request[mad.SMP_DATA])
        status = 0
        reason = None
        if header.method == mad.GET:
            if self.is_master and self._challenges(sender) and sender.outranks(self._own):
                reason = "a better manager"
        elif header.modifier == ManagerControl.HANDOVER:
            self._become(ManagerState.MASTER, [])
            reason = "handover"
        elif header.modifier == ManagerControl.DISCOVER and not self.is_master:
            self._become(ManagerState.DISCOVERING, [])
            reason = "asked for"
        elif header.modifier != ManagerControl.ACKNOWLEDGE:
            status = mad.STATUS_BAD_VALUE
        return mad.smp_response(request, status, self.own_info().pack()), reason

    def _challenges(self, other: SMInfo) -> bool:
        waits_for_handover = other.state == ManagerState.STANDBY and other.outranks(self._own)
        return waits_for_handover or other.state == ManagerState.MASTER

    def _ask(self, paths: list[bytes]) -> Steps[list[Rival]]:
        rivals: list[Rival] = []

        def on_reply(path: bytes, data: bytes) -> None:
            info = SMInfo.unpack(data)
            if ManagerState.INACTIVE < info.state <= ManagerState.MASTER and info.port_guid != self._own.port_guid:
                rivals.append(Rival(path, info))

        if paths:
            own = self.own_info().pack()
            yield Batch([Request(path, mad.GET, mad.SM_INFO, 0, own, on_reply, path) for path in paths])
        return rivals

    def _become(self, state: ManagerState, watched: list[Rival]) -> None:
        self._watched = watched
        if state != self._own.state:
            self._own.state = state
            self._on_change()


def _paths_to_managers(discovery: Discovery) -> Iterator[bytes]:
    for guid, node in discovery.nodes.items():
        for port in node.port_guids:
            info = node.port_infos.get(port)
            if info and info[IS_SM_AT] & IS_SM and (guid, port) != discovery.own_port:
                yield node.path_to(port)
