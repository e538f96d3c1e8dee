"""Taking host traffic off a switch or a cable that stays up, and putting it back."""

from collections.abc import Collection

from emu.base.errors import RoutingError, UsageError
from emu.base.text import counted, first_few
from emu.fabric.model import Fabric
from emu.fabric.parts import Part, part_label
from emu.judge.settling import settle
from emu.network.snapshot import working_fabric
from emu.routing.detours import ports_cut_off
from emu.scenario.emulation import Emulation

_MAX_HOSTS_NAMED = 32


async def drain(emulation: Emulation, parts: Collection[Part]) -> None:
    """Drain the parts together. If the engine cannot route without them, undrain them and raise a RoutingError."""
    drained = emulation.setup.settings.drained
    _require_manager(emulation)
    names = ", ".join(part_label(emulation.network.fabric, part) for part in parts)
    if emulation.setup.settings.engine == "file":
        raise UsageError(f"cannot drain {names}: the file engine has only the given tables; choose another engine")
    subnet = working_fabric(emulation.network).subnet(emulation.judge.manager_at)
    _refuse_if_hosts_are_cut_off(subnet, drained, parts, names)
    added = set(parts) - drained
    drained |= added
    error_before = emulation.main_manager.report().routing_error
    await _reroute(emulation, "drain", names)
    if error_before is None and (error := emulation.main_manager.report().routing_error) is not None:
        drained -= added
        await _reroute(emulation, "undrain", names)
        raise RoutingError(f"cannot drain {names}: {error}")


async def undrain(emulation: Emulation, part: Part) -> None:
    drained = emulation.setup.settings.drained
    name = part_label(emulation.network.fabric, part)
    _require_manager(emulation)
    if part not in drained:
        raise UsageError(f"{name} is not drained")
    drained.remove(part)
    await _reroute(emulation, "undrain", name)


def _require_manager(emulation: Emulation) -> None:
    if not (emulation.main_manager.can_drain and emulation.main_manager.running):
        raise UsageError('a drain is the work of emu\'s own manager, and that is not running; give manager="emu"')


def _refuse_if_hosts_are_cut_off(subnet: Fabric, drained: set[Part], parts: Collection[Part], names: str) -> None:
    already = set(ports_cut_off(subnet, drained))
    if lost := [end for end in ports_cut_off(subnet, {*drained, *parts}) if end not in already]:
        of_multiport_hosts = {end for end in lost if len(subnet.nodes[end.guid].links) > 1}
        labels = [subnet.label(end) if end in of_multiport_hosts else subnet.nodes[end.guid].label for end in lost]
        what = counted(len(lost), "host port" if of_multiport_hosts else "host")
        raise UsageError(f"draining {names} would cut off {what}: {first_few(labels, _MAX_HOSTS_NAMED)}")


async def _reroute(emulation: Emulation, action: str, names: str) -> None:
    emulation.note_fault(action, parts=names)
    for manager in emulation.managers.running:
        manager.request_detour(action)
    await settle(emulation.judge)
