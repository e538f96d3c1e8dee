"""Waiting until the managers have done what they are going to do."""

import hashlib

import trio

from emu.base.errors import StuckError
from emu.judge.subnet import ask_for_levels, judge
from emu.kernel.core import NS_PER_S
from emu.network.network import Network
from emu.network.snapshot import take_snapshot, working_fabric
from emu.scenario.emulation import Emulation
from emu.scenario.managers import Station
from emu.verify.checker import check

_MAX_ROUNDS = 200
_MOST_ROUNDS_OF_JOINS = 4
_LOOK_EVERY_S = 0.25
_CALM_NS = NS_PER_S
"""Longer than the resends of one request take."""
_PATIENCE_NS = 15 * NS_PER_S
"""Longer than the usual time between sweeps."""
_PATIENCE_WHILE_ASKING_NS = 120 * NS_PER_S
_LONGEST_NS = 1800 * NS_PER_S


async def settle(emulation: Emulation) -> None:
    """Returns at once if no manager is running."""
    await _until_managers_rest(emulation)
    for _ in range(_MOST_ROUNDS_OF_JOINS):
        if emulation.groups is None or not emulation.managers.running:
            return
        if not await emulation.groups.until_answered(working_fabric(emulation.network).subnet(emulation.manager_at)):
            return
        await _until_managers_rest(emulation)


async def _until_managers_rest(emulation: Emulation) -> None:
    managers = emulation.managers
    await _until_own_managers_rest(emulation)
    main = managers.main
    led_by_another = main is not None and main.own is None and not main.was_stopped
    if led_by_another or managers.any_outside or (managers.programs_running and not managers.running):
        await _until_fabric_rests(emulation)
        await _until_own_managers_rest(emulation)
        if (main := managers.main) is not None and main.own is None:
            await ask_for_levels(emulation, main)
            emulation.recovery_log.close_unannounced(main)


async def _until_own_managers_rest(emulation: Emulation) -> None:
    """Each is idle, after a look that began after the last change."""
    network = emulation.network

    def rests(station: Station) -> bool:
        own = station.own
        return own is None or (own.idle and station.changes_seen == network.changes and not own.election.contested)

    for _ in range(_MAX_ROUNDS * max(1, len(emulation.managers.running))):
        own = [station for station in emulation.managers.running if station.own is not None]
        if not own or (all(map(rests, own)) and not network.training):
            return
        await emulation.journal.next_event(
            lambda event: event.kind == "idle" or event.details.get("action") == "stop_manager",
            "the subnet to settle",
            patient=True,
        )
    raise StuckError(f"the fabric was still changing after {_MAX_ROUNDS} rounds of sweeps")


async def _until_fabric_rests(emulation: Emulation) -> None:
    """A manager that is not emu's says nothing of its plans, so the devices are watched.

    It is done if they have stopped changing and every path works. If not, it is given time for a periodic sweep.
    """
    kernel, managers, network = emulation.kernel, emulation.managers, emulation.network
    started_ns = changed_ns = asked_ns = kernel.now_ns
    held, sent, works = b"", -1, None
    while any(station.own is None for station in managers.running) or managers.programs_running:
        if held != (held := _digest_of_devices(network)) or network.training:
            changed_ns, works = kernel.now_ns, None
        if sent != (sent := sum(station.smps_sent() for station in managers.all if station.own is None)):
            asked_ns = kernel.now_ns
        unchanged_ns, silent_ns = kernel.now_ns - changed_ns, kernel.now_ns - asked_ns
        may_be_electing = managers.any_outside and len(managers.running) > 1
        if unchanged_ns >= (_CALM_NS if may_be_electing or not silent_ns else 1):
            works = _works(emulation) if works is None else works
            takeover_due = {station.state for station in managers.running} == {"standby"}
            patience_ns = _PATIENCE_WHILE_ASKING_NS if silent_ns < _CALM_NS or takeover_due else _PATIENCE_NS
            if (works and not managers.awaits_program) or unchanged_ns >= patience_ns:
                return
        if kernel.now_ns - started_ns > _LONGEST_NS:
            raise StuckError(f"the devices were still changing after {_LONGEST_NS // NS_PER_S} s")
        with trio.move_on_after(_LOOK_EVERY_S):
            await emulation.journal.next_event(lambda event: event.kind == "manager_released", "the subnet to settle")
        await emulation.gate()


def _works(emulation: Emulation) -> bool:
    at = emulation.manager_at
    truth, own_lid = take_snapshot(emulation.network, at), emulation.network.port(at).lid
    ports = (emulation.network.devices[node.guid].ports[number] for node, number in truth.fabric.end_ports())
    if truth.inactive or any(port.manager_lid != own_lid for port in ports):
        return False
    if emulation.groups or emulation.setup.settings.partitions:
        verdict = judge(emulation, insist=False).verdict
        return not (verdict.failures or verdict.service_problems)
    return not check(truth.fabric, truth.tables).failures


def _digest_of_devices(network: Network) -> bytes:
    digest = hashlib.sha256(network.changes.to_bytes(8))
    for device in network.devices.values():
        digest.update(b"".join(device.stored_blocks.values()))
        for port in device.ports.values():
            digest.update(b"".join((port.info, port.lanes, *(port.lanes_by_input or {}).values())))
    for switch in network.switches():
        digest.update(switch.lft + switch.switch_info.linear_top.to_bytes(2))
    return digest.digest()
