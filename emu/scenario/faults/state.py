"""The scenario calls that change what devices hold behind the manager's back."""

import contextlib
from typing import Any

import attrs

from emu.base.errors import RequestError, UsageError
from emu.base.limits import LFT_BLOCK_ENTRIES, MAX_UNICAST_LID
from emu.base.randomness import Stream
from emu.fabric.model import EndRef
from emu.mad.driver import PortDriver
from emu.mad.port import Port
from emu.scenario.emulation import Emulation
from emu.scenario.setup import manager_port
from emu.wire import port_info

_SHARE_WITH_A_LID = 0.8


class StateFaults:
    _emulation: Emulation

    async def scribble(self, at: EndRef, attribute: str, modifier: int = 0, **fields: Any) -> None:
        """Set fields of an attribute from the node's own port. A node that is off, or that refuses, stays as it is."""
        emulation = self._emulation
        await emulation.gate()
        end = manager_port(emulation.network.fabric, at)
        emulation.note_fault("scribble", port=emulation.network.fabric.label(end), attribute=attribute)
        driver = PortDriver(emulation.network.attach(end), emulation.kernel, emulation.setup.settings.limits)
        port = Port(driver)
        with contextlib.closing(driver), contextlib.suppress(RequestError):
            held = await port.get(attribute, path=(0,), modifier=modifier)
            if unknown := fields.keys() - attrs.fields_dict(type(held)).keys():
                raise UsageError(f"{attribute} has no field {min(unknown)}")
            await port.set(attribute, attrs.evolve(held, **fields), path=(0,), modifier=modifier)

    async def leave_lids(self, top_lid: int, *, shared: int = 0) -> None:
        """Give most ports the LIDs of an earlier manager, at random up to `top_lid`, which one gets for sure.

        Of those ports, `shared` have the LID of another.
        """
        await self._emulation.gate()
        network = self._emulation.network
        random = Stream(network.seed, "old LIDs")
        ports = random.shuffled([network.devices[node.guid].ports[at] for node, at in network.fabric.end_ports()])
        _require_lid(top_lid)
        lids = [top_lid, *random.sample(range(1, top_lid), min(top_lid - 1, int(len(ports) * _SHARE_WITH_A_LID)))]
        lids[1 : 1 + shared] = [random.choice(lids) for _ in lids[1 : 1 + shared]]
        self._emulation.note_fault("leave_lids", top_lid=top_lid)
        manager_lid = random.choice(lids)
        for port, lid in zip(ports, lids, strict=False):
            port.info = port_info.with_fields(port.info, {port_info.LID: lid, port_info.MANAGER_LID: manager_lid})
        network.changes += 1

    async def leave_tables(self, top_lid: int) -> None:
        """Fill each switch's table with random ports up to `top_lid`, as if it had served in another fabric."""
        await self._emulation.gate()
        network = self._emulation.network
        random = Stream(network.seed, "old tables")
        _require_lid(top_lid)
        self._emulation.note_fault("leave_tables", top_lid=top_lid)
        entries = (top_lid // LFT_BLOCK_ENTRIES + 1) * LFT_BLOCK_ENTRIES
        for switch in network.switches():
            switch.lft[:] = bytes(random.below(len(switch.ports)) for _ in range(entries))
            switch.switch_info.linear_top = top_lid
        network.changes += 1


def _require_lid(top_lid: int) -> None:
    if top_lid not in range(1, MAX_UNICAST_LID + 1):
        raise UsageError(f"top_lid is a whole number from 1 to {MAX_UNICAST_LID}, not {top_lid!r}")
