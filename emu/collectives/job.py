"""The whole of `emu collective`: bring a fabric up, and measure a collective at several sizes and components."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Unpack

import attrs

from emu.base.errors import InputError, UsageError
from emu.base.events import Event, Progress, no_progress
from emu.base.files import PathLike, guarded
from emu.base.text import counted
from emu.collectives.buffers import element_bytes
from emu.collectives.communicator import Communicator, compute_ports, place_ranks
from emu.collectives.names import DEFAULT_MESSAGE_BYTES, DEFAULT_SEGMENT_BYTES, GLOBAL, RELEASED_COMPONENTS, obstacle
from emu.collectives.plan import Call, Selection, plan_call
from emu.collectives.ranks import Operation, as_operation
from emu.collectives.result import Measurement
from emu.collectives.rules.file import read_rules
from emu.collectives.rules.model import Rules
from emu.fabric.model import Cable, End, EndRef, NodeRef
from emu.jobs.what_if import Failure, JobWhatIf, ports_of_machines
from emu.scenario import lowlevel
from emu.scenario.config.options import Options
from emu.scenario.config.setup import FabricSource, as_fabric, chosen_manager_port, configured, manager_port
from emu.scenario.emulator import Emulator
from emu.scenario.subnet import Subnet

SCHEMA = 1


@attrs.frozen
class CollectiveReport:
    collective: str
    hosts: int
    ranks: int
    runs: tuple[Measurement, ...]
    """By size, and within a size by component. A run that fails with an error is the last."""
    seed: int
    trace_digest: str
    warnings: tuple[str, ...]
    what_if: "JobWhatIf[CollectiveReport] | None" = None
    """The effect of `cut` and `fail`, if either was given. `runs` are then the runs after the failure."""
    caveat: str | None = None

    @property
    def correct(self) -> bool:
        return all(run.correct for run in self.runs) and (self.what_if is None or self.what_if.before.correct)

    @property
    def sound(self) -> bool:
        """Whether every run is correct, and any what-if started from tables that serve all compute hosts."""
        return self.correct and not (self.what_if and self.what_if.problems)

    def to_json(self) -> dict[str, Any]:
        """The keys of the first run are repeated at the top level, except that `correct` there covers all runs."""
        runs = [run.to_json() for run in self.runs]
        own = attrs.asdict(self, recurse=False) | {"what_if": self.what_if and self.what_if.to_json()}
        return {"schema": SCHEMA, **runs[0], **own, "correct": self.correct, "sound": self.sound, "runs": runs}


@guarded()
def run_collective(
    fabric: FabricSource,
    collective: str,
    *,
    sizes: Sequence[int] = (DEFAULT_MESSAGE_BYTES,),
    components: Sequence[str | None] = (None,),
    hosts: int | None = None,
    nodes: str | None = None,
    cut: Sequence[EndRef | Cable] = (),
    fail: Sequence[NodeRef] = (),
    ranks_per_host: int = 2,
    root: int = 0,
    op: str | Operation = "sum",
    rules: PathLike | None = None,
    dialect: str | None = None,
    fall_back: bool = False,
    segment_bytes: int = DEFAULT_SEGMENT_BYTES,
    seed: int = 0,
    progress: Progress = no_progress,
    pcap: PathLike | None = None,
    timeline: PathLike | None = None,
    **options: Unpack[Options],
) -> CollectiveReport:
    """Do what `emu collective` does.

    A component of None leaves the choice to the rules. With `fall_back`, a bad rules file means the defaults.

    `nodes` is a hostlist of machines. With `cut` or `fail`, the collective runs again after the fabric has healed,
    unless the job has lost a host.
    """
    chosen_rules, warnings = _rules_and_warnings(rules, dialect, fall_back)
    options = configured(options)
    cabling = as_fabric(fabric, options.pop("node_name_map", None))
    subnet = cabling.subnet(manager_port(cabling, chosen_manager_port(cabling, options, [])))
    ports, left_out = (compute_ports(subnet), []) if nodes is None else ports_of_machines(cabling, subnet, nodes)
    warnings += left_out
    ports = _first_hosts(ports, hosts, "subnet" if nodes is None else "hostlist")
    placement = place_ranks(ports, ranks_per_host)
    calls = list(itertools.product(sizes[:1] if collective == "barrier" else sizes, components))
    if not calls:
        raise UsageError("there is nothing to run without a size and a component")
    for size, component in calls:  # so that a bad call is refused before the fabric is brought up
        width = element_bytes(size)
        call = Call(collective, 0 if collective == "barrier" else size // width, width, root, as_operation(op))
        plan_call(call, placement, Selection(chosen_rules, component, segment_bytes))

    async def measure(net: Subnet) -> CollectiveReport:
        runs: list[Measurement] = []
        world = await Communicator.open(
            net, ports, ranks_per_host=ranks_per_host, rules=chosen_rules, segment_bytes=segment_bytes
        )
        for size, component in calls:
            progress(collective, len(runs), len(calls))
            runs.append(await world.using(component=component).measure(collective, size, root=root, op=op))
            if runs[-1].error:
                break
        found = tuple(dict.fromkeys([*warnings, *_deadlock_warnings(net.events)]))
        digest = emulator.trace_digest
        caveat = lowlevel.caveat_of(net)
        return CollectiveReport(collective, len(ports), world.size, tuple(runs), seed, digest, found, caveat=caveat)

    async def job(emulator: Emulator) -> CollectiveReport:
        async with emulator.run(cabling, **options) as net:
            failure = Failure(net, cut, fail)
            warnings.extend((await failure.bring_up())[1])
            before = await measure(net)
            if not failure:
                return before
            what_if, _, routing_warnings = await failure.strike(ports, before)
            warnings.extend(routing_warnings)
            if what_if.job_failure is None:
                return attrs.evolve(await measure(net), what_if=what_if)
            first = before.runs[0]
            return attrs.evolve(
                before,
                runs=(Measurement(first.message_bytes, first.choices, correct=False, error=what_if.job_failure),),
                trace_digest=emulator.trace_digest,
                warnings=tuple(dict.fromkeys([*before.warnings, *warnings])),
                what_if=what_if,
            )

    emulator = Emulator(seed, time_limit_s=None, progress=progress, pcap=pcap, timeline=timeline, history=None)
    return emulator.execute(job)


def rivals(collective: str) -> list[str]:
    """The components that can serve a collective across nodes, han first."""
    usable = (name for name in reversed(RELEASED_COMPONENTS) if not obstacle(name, collective, GLOBAL))
    return [*usable, "libnbc"]


def doubling_sizes(least_bytes: int, most_bytes: int) -> list[int]:
    if not 1 <= least_bytes <= most_bytes:
        raise UsageError(f"a sweep rises from 1 byte or more, not from {least_bytes:,} to {most_bytes:,}")
    return [least_bytes << shift for shift in range((most_bytes // least_bytes).bit_length())]


def _rules_and_warnings(source: PathLike | None, dialect: str | None, fall_back: bool) -> tuple[Rules, list[str]]:
    if source is None:
        return Rules(), []
    try:
        file = read_rules(source, dialect)
    except InputError as error:
        if not fall_back:
            raise
        return Rules(), [f"the defaults apply, as they would in Open MPI: {error}"]
    return file.rules, [f"rules: {warning}" for warning in file.warnings]


def _deadlock_warnings(events: Sequence[Event]) -> Iterator[str]:
    if deadlocks := sum(event.kind == "deadlock" for event in events):
        yield (
            f"the routes hold a credit loop, and the fabric deadlocked {counted(deadlocks, 'time')}; "
            "the times include the wait until switches dropped the packets"
        )


def _first_hosts(ports: list[End], hosts: int | None, source: str) -> list[End]:
    if hosts is not None and not 1 <= hosts <= len(ports):
        raise UsageError(f"the {source} has {counted(len(ports), 'host')}, so a collective cannot run on {hosts:,}")
    return ports[:hosts]
