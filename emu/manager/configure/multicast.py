"""Multicast groups: who is in each, and the trees that join them.

Only the hosts remember for good which groups they are in. So a port whose memberships the manager may have lost is
sent ClientReregister, and repeats its joins.
"""

from collections.abc import Collection, Iterator

from emu.base.limits import DEFAULT_PARTITION, MAX_MULTICAST_GROUPS
from emu.fabric.model import Fabric, Node
from emu.mad.requests import Request
from emu.manager.configure.partitioning import PKeyPlan
from emu.manager.configure.ports import change_request
from emu.manager.configure.trees import TreePlan
from emu.manager.discovery.exploration import Discovery
from emu.manager.discovery.survey import SeenNode
from emu.manager.sa.membership import Applicant, Membership, RefusedError
from emu.manager.settings import ManagerSettings
from emu.routing.contract import Routing
from emu.wire import administration, mad, port_info
from emu.wire.multicast import MemberRecord
from emu.wire.path_records import Capacity


class Multicast:
    def __init__(self, settings: ManagerSettings) -> None:
        self._p_keys = PKeyPlan()
        self.membership = Membership(settings.permanent_groups, settings.subnet_prefix, self._applicant)
        self.trees = TreePlan(settings)
        self._view = Fabric()
        self._host_ports: dict[int, tuple[SeenNode, int]] = {}
        """By port GUID."""
        self._reminded: set[int] = set()
        """The ports that have been told to join again since their memberships were last in doubt."""
        self._just_reminded: set[int] = set()
        """Those of this sweep. Their reminders may have gone astray if a cable has moved meanwhile."""
        self._joiners: set[int] = set()
        """They can be told so, whatever they said of themselves when they were last read."""

    def take_view(self, view: Fabric, discovery: Discovery, p_keys: PKeyPlan, readdressed: Collection[int]) -> None:
        """A node whose LIDs have to be set may have restarted, or been another manager's."""
        self._view = view
        self._p_keys = p_keys
        former_ports = self._host_ports
        self._host_ports = {
            host.address(port).guid: (discovery.nodes[host.guid], port)
            for host in view.hosts
            if host.guid in discovery.nodes  # the first join may come while a sweep has dropped nodes of the last view
            for port in host.links
        }
        trusted = {port_guid for port_guid, (seen, _) in self._host_ports.items() if seen.guid not in readdressed}
        self._reminded = (self._reminded & trusted) - self.membership.drop_ports(former_ports.keys() - trusted)
        self._just_reminded = set()
        infos = (seen.switch_info for seen in discovery.nodes.values())
        self.membership.capacity = min([MAX_MULTICAST_GROUPS, *(info.multicast_capacity for info in infos if info)])

    def answer(self, request: bytes) -> bytes:
        """To a Set or a Delete of an MCMemberRecord."""
        fields, data = administration.read_query(request)
        act = self.membership.join if mad.read_header(request).method == mad.SET else self.membership.leave
        try:
            record = act(fields, MemberRecord.unpack(data))
        except RefusedError as error:
            return administration.refusal(request, error.status)
        self._joiners.add(record.port_guid)
        return administration.change_response(request, record.pack())

    def plan(self, routing: Routing) -> Routing:
        """Lay the groups' trees out. Returns the routing to install with them."""
        rosters, changed = self.membership.rosters, self.membership.changed
        self.membership.changed = set()
        routing, laid_out = self.trees.update(routing, rosters, changed)
        for roster in laid_out:
            if roster.service_level != (level := self.trees.level_for(roster)):
                roster.service_level = level
                self._reminded -= roster.states.keys()
        return routing

    def reminders(self, discovery: Discovery) -> Iterator[Request]:
        def on_reply(guid: int, data: bytes) -> None:
            self._just_reminded.add(guid)

        for host in (host for host in self._view.hosts if host.guid in discovery.nodes):
            for port in sorted(host.links):
                seen, guid = discovery.nodes[host.guid], host.address(port).guid
                if guid not in self._reminded and (guid in self._joiners or port_info.can_reregister(seen.infos[port])):
                    request = change_request(seen, port, {port_info.CLIENT_REREGISTER: 1})
                    request.on_reply, request.subject = on_reply, guid
                    yield request

    def confirm(self) -> None:
        """No link has changed during this sweep."""
        self._reminded |= self._just_reminded

    def checking_requests(self, node: Node, seen: SeenNode) -> Iterator[Request]:
        """Memberships cannot be read back, and a node with a stolen GUID may have ended one. So hosts join again."""
        for port in () if node.is_switch else sorted(node.links):
            if node.address(port).guid in self._joiners:
                reminder = change_request(seen, port, {port_info.CLIENT_REREGISTER: 1})
                reminder.on_reply = None
                yield reminder

    def warnings(self) -> list[str]:
        return (
            [] if self.trees.is_safe else ["no multicast tree was found that is free of credit loops on these routes"]
        )

    def _applicant(self, port_guid: int) -> Applicant | None:
        if port_guid not in self._host_ports:
            return None
        seen, port = self._host_ports[port_guid]
        keys = self._p_keys.keys_of(port_guid)
        return Applicant({key & DEFAULT_PARTITION for key in keys}, Capacity.of_port(seen.infos[port]))
