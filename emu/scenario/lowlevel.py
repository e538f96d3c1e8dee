"""What the packages above `scenario` may do with a running subnet, beyond what a script can.

It is to `Subnet` what `trio.lowlevel` is to trio: the one way beneath the public calls, so that nothing else needs to
know how an emulation is put together. It is internal to emu, and makes no promise to users' code.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import trio

from emu.base.events import Event
from emu.fabric.model import End, Fabric
from emu.judge.judge import Judged
from emu.kernel import PacedKernel, Waiter
from emu.launch.launcher import ServedManager
from emu.network.network import Network
from emu.network.snapshot import Snapshot, working_fabric
from emu.scenario.emulator import Emulator
from emu.scenario.orders.choosers import Steering
from emu.scenario.orders.forcing import steer
from emu.scenario.subnet import Subnet

if TYPE_CHECKING:  # a run that sends no data does not load these
    from emu.base.events import Progress
    from emu.scenario.endpoints.hosts import Hosts
    from emu.scenario.traffic.jobs import Job, TrafficPlan
    from emu.scenario.traffic.result import TrafficResult

_HEALING_MODULES = (
    "emu.manager.discovery.revisit",
    "emu.manager.configure.updating",
    "emu.routing.engines.ftree.healing",
    "emu.verify.changes",
    "emu.verify.transition",
    "numpy.ma",  # np.unique imports it
)
"""The modules that a run first imports when it heals from a fault."""


async def checkpoint(net: Subnet) -> None:
    """Wait until no other task is running, and fail if the subnet has stopped. Every async call starts with this."""
    await net._emulation.gate()


def kernel_of(net: Subnet) -> PacedKernel:
    """emu's event kernel, for timers that run as call-backs and for pacing by the wall clock."""
    return net._emulation.kernel


def network_of(net: Subnet) -> Network:
    """The devices and their links, and the seed. Follow a change that a manager should act on with `note_fault`."""
    return net._emulation.network


def hosts_of(net: Subnet) -> "Hosts":
    """The RxD endpoints, for senders that run as call-backs and so need no task."""
    return net._emulation.hosts


def input_warnings(net: Subnet) -> list[str]:
    """The warnings from reading the fabric and the files that the options name."""
    return net._emulation.setup.warnings


def caveat_of(net: Subnet) -> str | None:
    """What every conclusion about this run must add."""
    return net._emulation.setup.caveat


def note_fault(net: Subnet, action: str, **details: Any) -> None:
    """Record a fault as an event, and as the start of the next recovery."""
    net._emulation.note_fault(action, **details)


def record_event(net: Subnet, kind: str, details: dict[str, Any]) -> None:
    net._emulation.journal.record(kind, details)


def observe_events(net: Subnet, observer: Callable[[Event], None]) -> None:
    """Call the observer with each event from now on. It runs inline, and must not wait."""
    net._emulation.journal.observers.append(observer)


def expect_faults(net: Subnet, *, many: bool = False) -> None:
    """Make the faults to come cheaper to heal and to judge. This changes no result.

    From now on, the checker reuses its work on the previous verdict. `many` says that many forks of this process will
    each try a fault, so the imports and the work that the forks have in common are done now.
    """
    emulation = net._emulation
    emulation.judge.checker.expect_faults()
    if many:
        for module in _HEALING_MODULES:
            importlib.import_module(module)
        emulation.judge.judge(insist=False)
        emulation.judge.checker.prepare_for_losses()
        emulation.network.transit.leave_shortcuts()  # as the first fault would
        emulation.main_manager.prepare_for_losses()


async def steer_discovery(net: Subnet, chooser: Steering) -> None:
    """Let a chooser time the first discovery, until it is done or gets no further. Await nothing else before this."""
    waiter = Waiter(net._emulation.kernel, "the manager to discover the fabric")
    steer(net._emulation, chooser, lambda held: waiter.wake())
    await waiter.wait()


def manager_port(net: Subnet) -> End:
    """Where the main manager sits, or would if one were started."""
    return net._emulation.judge.manager_at


def manager_warnings(net: Subnet) -> Sequence[str]:
    """The warnings that the main manager gives about its own work."""
    return net._emulation.main_manager.report().warnings


def last_subnet(emulator: Emulator) -> Subnet | None:
    """The subnet that ran last, which can still be read after it has stopped."""
    return None if emulator._latest is None else Subnet(emulator._latest)


def manager_logs(net: Subnet) -> dict[End, str]:
    """What the managers have logged, by the port on which they ran."""
    return net._emulation.managers.logs


def held_now(net: Subnet) -> Snapshot:
    """What the devices of the main manager's subnet hold."""
    return net._emulation.judge.observe()


def manager_is_running(net: Subnet) -> bool:
    return bool(net._emulation.managers.running)


def managed_subnet(net: Subnet) -> Fabric:
    """A copy of the part of the fabric that working cables join to `manager_port`."""
    return working_fabric(net._emulation.network).subnet(net._emulation.judge.manager_at)


def expect_manager(net: Subnet, process: trio.Process, *, surely: bool) -> None:
    """Have `settle` wait for a program that has been started, and that may become a manager, or `surely` will."""
    roster = net._emulation.managers
    roster.may_arrive.append(lambda: process.returncode is None)
    if surely:
        roster.will_arrive[process.pid] = roster.may_arrive[-1]


def admit_manager(net: Subnet, at: End, name: str, pid: int, smps_sent: Callable[[], int]) -> Callable[[], None]:
    """Register a served program that has claimed a port as a manager. Call the result when it gives the port up."""
    roster = net._emulation.managers
    roster.will_arrive.pop(pid, None)
    roster.add(manager := ServedManager(net._emulation.network, roster, at, name, smps_sent))
    return lambda: roster.end(manager)


async def judge(net: Subnet, *, ask_managers: bool) -> Judged:
    """Judge what the devices hold. With `ask_managers`, first ask the managers for their SMInfo and path records."""
    if ask_managers:
        await net._emulation.judge.ask_managers()
    return net._emulation.judge.judge(insist=False)


def usual_host_order(net: Subnet) -> Sequence[End | None]:
    """The order of hosts that `Subnet.traffic` takes if it is given none."""
    from emu.scenario.traffic import jobs  # noqa: PLC0415 - importing it takes 4 ms

    return jobs.usual_host_order(net._emulation)


async def run_traffic(net: Subnet, plan: "TrafficPlan", jobs: Sequence["Job"], progress: "Progress") -> "TrafficResult":
    """Run traffic as `Subnet.traffic` does, and report its progress."""
    from emu.scenario.traffic import runner  # noqa: PLC0415 - importing it takes 30 ms

    return await runner.run_traffic(net._emulation, plan, jobs, progress=progress)
