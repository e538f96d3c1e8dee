"""A fabric and its cables, in words."""

from collections.abc import Callable

from emu.base.text import counted
from emu.fabric.labels import distinct_labels
from emu.fabric.model import Cable, End, Fabric


def describe_fabric(fabric: Fabric, source: str = "") -> str:
    """`torus:3: 3 switches, 3 hosts, 6 cables`, and the machines if some have several adapters."""
    sizes = counted(len(fabric.switches), "switch"), counted(len(fabric.hosts), "host")
    text = f"{source}{': ' * bool(source)}{', '.join(sizes)}, {counted(fabric.cable_count, 'cable')}"
    homes = [machine for host in fabric.hosts if " " in host.name and (machine := host.machine)]
    if (machines := len(set(homes))) < len(homes):
        text += f"; {len(homes):,} of the hosts are adapters of {counted(machines, 'machine')}"
    return text


def cable_rate(cable: Cable) -> str:
    return f"{cable.width}x {cable.speed.name}"


def link_namer(fabric: Fabric) -> Callable[[End], str]:
    """Names a link by the port that sends on it."""
    labels = distinct_labels(fabric.nodes.values())
    return lambda sender: " -> ".join(f"{labels[guid]}:{port}" for guid, port in (sender, fabric.cable(sender).b))
