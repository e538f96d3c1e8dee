# The public API. `__init__.py` reads this list, and so do type checkers.

from .base.enums import NodeKind as NodeKind, PortState as PortState, Speed as Speed
from .base.errors import (
    CrashError as CrashError,
    EmuError as EmuError,
    InputError as InputError,
    LimitError as LimitError,
    OutputError as OutputError,
    ProgramError as ProgramError,
    RequestError as RequestError,
    RoutingError as RoutingError,
    StuckError as StuckError,
    UnsoundError as UnsoundError,
    UsageError as UsageError,
)
from .base.events import Event as Event
from .collectives.communicator import Communicator as Communicator
from .collectives.job import run_collective as run_collective
from .collectives.ranks import HostModel as HostModel, Operation as Operation
from .collectives.result import CollectiveError as CollectiveError, CollectiveResult as CollectiveResult
from .collectives.rules.file import parse_rules as parse_rules, read_rules as read_rules
from .collectives.rules.model import RulesError as RulesError
from .fabric.diff import diff as diff
from .fabric.generators import fat_tree as fat_tree, irregular as irregular, mesh as mesh, torus as torus
from .fabric.graph import from_networkx as from_networkx, to_networkx as to_networkx
from .fabric.machines import hosts_in as hosts_in, machines as machines
from .fabric.model import Address as Address, Cable as Cable, End as End, Fabric as Fabric, Node as Node
from .fabric.tables import PortGroups as PortGroups, ServiceLevels as ServiceLevels, Tables as Tables
from .formats.fabrics.load import load_fabric as load_fabric
from .formats.tables.load import load_tables as load_tables
from .host.rxd.context import (
    AccessError as AccessError,
    EndpointClosedError as EndpointClosedError,
    PeerRestartedError as PeerRestartedError,
    PeerUnreachableError as PeerUnreachableError,
    RxdSettings as RxdSettings,
    TransferError as TransferError,
    TruncatedError as TruncatedError,
)
from .jobs.compare import compare as compare
from .jobs.explain import explain as explain
from .jobs.run import run as run
from .judge.history import Write as Write
from .judge.recovery import Recovery as Recovery
from .mad.port import Port as Port
from .network.rules import Packet as Packet
from .report.documents import save_plot as save_plot, save_plots as save_plots, write_report as write_report
from .routing.contract import (
    Routing as Routing,
    RoutingOptions as RoutingOptions,
    TooManyLanesError as TooManyLanesError,
)
from .routing.registry import route as route
from .scenario.emulator import Emulator as Emulator
from .scenario.endpoints.endpoint import (
    Endpoint as Endpoint,
    GroupMember as GroupMember,
    Message as Message,
    Region as Region,
)
from .scenario.faults.firmware import SwitchAgent as SwitchAgent
from .scenario.result import Result as Result
from .scenario.subnet import Subnet as Subnet
from .scenario.traffic.result import TrafficResult as TrafficResult
from .serve.judgement import Judgement as Judgement
from .serve.server import Server as Server, serving as serving
from .study.failures import FailureStudy as FailureStudy, study_failures as study_failures
from .study.hunt.search import hunt as hunt
from .study.order import OrderStudy as OrderStudy, study_order as study_order
from .study.origin import OriginStudy as OriginStudy, study_origin as study_origin
from .study.stored import load_study as load_study
from .study.workers import WorkerError as WorkerError
from .verify.checker import check as check
from .verify.paths import trace_path as trace_path
from .verify.verdict import Verdict as Verdict
from .wire.adaptive import ARInfo as ARInfo
from .wire.attributes import (
    ManagerControl as ManagerControl,
    ManagerState as ManagerState,
    SMInfo as SMInfo,
    sl_to_vl_modifier as sl_to_vl_modifier,
)
from .wire.records import LaneMap as LaneMap

__version__: str
