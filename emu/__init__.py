"""A deterministic InfiniBand fabric emulator.

The names listed here are the public API; the subpackages are not. Each name is imported on first use, so that the
command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING

from emu.base import display as _display
from emu.base.version import VERSION

if TYPE_CHECKING:
    from emu.base.enums import NodeKind, PortState, Speed
    from emu.base.errors import (
        CrashError,
        EmuError,
        InputError,
        LimitError,
        OutputError,
        ProgramError,
        RequestError,
        RoutingError,
        StuckError,
        UnsoundError,
        UsageError,
    )
    from emu.base.events import Event
    from emu.collectives.communicator import Communicator
    from emu.collectives.job import run_collective
    from emu.collectives.program import Operation
    from emu.collectives.result import CollectiveError, CollectiveResult
    from emu.collectives.rules.file import parse_rules, read_rules
    from emu.collectives.rules.model import RulesError
    from emu.collectives.runner import HostModel
    from emu.fabric.diff import diff
    from emu.fabric.generators import fat_tree, irregular, mesh, torus
    from emu.fabric.graph import from_networkx, to_networkx
    from emu.fabric.machines import hosts_in, machines
    from emu.fabric.model import Address, Cable, End, Fabric, Node
    from emu.fabric.tables import PortGroups, ServiceLevels, Tables
    from emu.formats.fabrics.load import load_fabric
    from emu.formats.tables.load import load_tables
    from emu.host.rxd.context import RxdSettings
    from emu.host.rxd.errors import (
        AccessError,
        EndpointClosedError,
        PeerRestartedError,
        PeerUnreachableError,
        TransferError,
        TruncatedError,
    )
    from emu.jobs.compare import compare
    from emu.jobs.explain import explain
    from emu.jobs.run import run
    from emu.judge.history import Write
    from emu.judge.recovery import Recovery
    from emu.mad.port import Port
    from emu.network.rules import Packet
    from emu.report.documents import save_plot, save_plots, write_report
    from emu.routing.contract import Routing, RoutingOptions, TooManyLanesError
    from emu.routing.registry import route
    from emu.scenario.emulator import Emulator
    from emu.scenario.endpoints.endpoint import Endpoint, Region
    from emu.scenario.endpoints.group_member import GroupMember
    from emu.scenario.endpoints.message import Message
    from emu.scenario.faults.firmware import SwitchAgent
    from emu.scenario.result import Result
    from emu.scenario.subnet import Subnet
    from emu.scenario.traffic.result import TrafficResult
    from emu.serve.judgement import Judgement
    from emu.serve.server import Server, serving
    from emu.study.failures import FailureStudy, study_failures
    from emu.study.hunt.search import hunt
    from emu.study.order import OrderStudy, study_order
    from emu.study.origin import OriginStudy, study_origin
    from emu.study.stored import load_study
    from emu.study.workers.messages import WorkerError
    from emu.verify.checker import check
    from emu.verify.paths import trace_path
    from emu.verify.verdict import Verdict
    from emu.wire.adaptive import ARInfo
    from emu.wire.attributes import ManagerControl, ManagerState, SMInfo, sl_to_vl_modifier
    from emu.wire.records import LaneMap

__version__ = VERSION
__all__ = [
    "ARInfo",
    "AccessError",
    "Address",
    "Cable",
    "CollectiveError",
    "CollectiveResult",
    "Communicator",
    "CrashError",
    "EmuError",
    "Emulator",
    "End",
    "Endpoint",
    "EndpointClosedError",
    "Event",
    "Fabric",
    "FailureStudy",
    "GroupMember",
    "HostModel",
    "InputError",
    "Judgement",
    "LaneMap",
    "LimitError",
    "ManagerControl",
    "ManagerState",
    "Message",
    "Node",
    "NodeKind",
    "Operation",
    "OrderStudy",
    "OriginStudy",
    "OutputError",
    "Packet",
    "PeerRestartedError",
    "PeerUnreachableError",
    "Port",
    "PortGroups",
    "PortState",
    "ProgramError",
    "Recovery",
    "Region",
    "RequestError",
    "Result",
    "Routing",
    "RoutingError",
    "RoutingOptions",
    "RulesError",
    "RxdSettings",
    "SMInfo",
    "Server",
    "ServiceLevels",
    "Speed",
    "StuckError",
    "Subnet",
    "SwitchAgent",
    "Tables",
    "TooManyLanesError",
    "TrafficResult",
    "TransferError",
    "TruncatedError",
    "UnsoundError",
    "UsageError",
    "Verdict",
    "WorkerError",
    "Write",
    "check",
    "compare",
    "diff",
    "explain",
    "fat_tree",
    "from_networkx",
    "hosts_in",
    "hunt",
    "irregular",
    "load_fabric",
    "load_study",
    "load_tables",
    "machines",
    "mesh",
    "parse_rules",
    "read_rules",
    "route",
    "run",
    "run_collective",
    "save_plot",
    "save_plots",
    "serving",
    "sl_to_vl_modifier",
    "study_failures",
    "study_order",
    "study_origin",
    "to_networkx",
    "torus",
    "trace_path",
    "write_report",
]

_NAMES_BY_MODULE = {
    "base.enums": ("NodeKind", "PortState", "Speed"),
    "base.errors": (
        "CrashError",
        "EmuError",
        "InputError",
        "LimitError",
        "RoutingError",
        "StuckError",
        "UnsoundError",
        "UsageError",
        "OutputError",
        "ProgramError",
        "RequestError",
    ),
    "base.events": ("Event",),
    "collectives.communicator": ("Communicator",),
    "collectives.job": ("run_collective",),
    "collectives.program": ("Operation",),
    "collectives.result": ("CollectiveError", "CollectiveResult"),
    "collectives.rules.file": ("parse_rules", "read_rules"),
    "collectives.rules.model": ("RulesError",),
    "collectives.runner": ("HostModel",),
    "jobs.compare": ("compare",),
    "scenario.emulator": ("Emulator",),
    "scenario.endpoints.group_member": ("GroupMember",),
    "scenario.endpoints.endpoint": ("Endpoint", "Region"),
    "scenario.endpoints.message": ("Message",),
    "jobs.explain": ("explain",),
    "jobs.run": ("run",),
    "judge.history": ("Write",),
    "judge.recovery": ("Recovery",),
    "scenario.result": ("Result",),
    "scenario.subnet": ("Subnet",),
    "scenario.traffic.result": ("TrafficResult",),
    "fabric.diff": ("diff",),
    "fabric.generators": ("fat_tree", "irregular", "mesh", "torus"),
    "fabric.graph": ("from_networkx", "to_networkx"),
    "fabric.machines": ("hosts_in", "machines"),
    "fabric.model": ("Address", "Cable", "End", "Fabric", "Node"),
    "fabric.tables": ("PortGroups", "ServiceLevels", "Tables"),
    "formats.fabrics.load": ("load_fabric",),
    "formats.tables.load": ("load_tables",),
    "mad.port": ("Port",),
    "scenario.faults.firmware": ("SwitchAgent",),
    "network.rules": ("Packet",),
    "report.documents": ("save_plot", "save_plots", "write_report"),
    "routing.contract": ("Routing", "RoutingOptions", "TooManyLanesError"),
    "routing.registry": ("route",),
    "host.rxd.context": ("RxdSettings",),
    "host.rxd.errors": (
        "AccessError",
        "EndpointClosedError",
        "PeerRestartedError",
        "PeerUnreachableError",
        "TransferError",
        "TruncatedError",
    ),
    "serve.judgement": ("Judgement",),
    "serve.server": ("Server", "serving"),
    "study.failures": ("FailureStudy", "study_failures"),
    "study.hunt.search": ("hunt",),
    "study.order": ("OrderStudy", "study_order"),
    "study.origin": ("OriginStudy", "study_origin"),
    "study.stored": ("load_study",),
    "study.workers.messages": ("WorkerError",),
    "verify.checker": ("check",),
    "verify.paths": ("trace_path",),
    "verify.verdict": ("Verdict",),
    "wire.adaptive": ("ARInfo",),
    "wire.attributes": ("ManagerControl", "ManagerState", "SMInfo", "sl_to_vl_modifier"),
    "wire.records": ("LaneMap",),
}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(importlib.import_module(f"emu.{module}"), name)
        raise AttributeError(f"module 'emu' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def _html_for(thing: object) -> str:
    from emu.report.notebook import html_for  # noqa: PLC0415 - it takes 80 ms

    return html_for(thing)


_display.html_for = _html_for
