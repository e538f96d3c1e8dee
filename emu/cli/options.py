"""Options that several commands share. Each reaches the command as the keyword that the Python API takes."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import click

from emu.base.limits import MAX_DATA_LANES

Command = TypeVar("Command", bound=Callable[..., Any])


class _Probability(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


PROBABILITY = _Probability(0, 1)


def combined(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def _choice(name: str, *choices: str, help: str) -> Callable[[Any], Any]:
    """The first choice is the default."""
    return click.option(name, type=click.Choice(choices), default=choices[0], show_default=True, help=help)


def _chance(name: str, fate: str) -> Callable[[Any], Any]:
    return click.option(name, type=PROBABILITY, default=0.0, metavar="P", help=f"Chance that a packet is {fate}.")


class _Engine(click.Choice[str]):
    """A built-in engine's name, or a user's own as FILE.py:FUNCTION."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if value.endswith(".py"):
            self.fail(f"name the function too, as in {value}:route.", param, ctx)
        return str(value) if ":" in value else super().convert(value, param, ctx)


ROUTER = _Engine(["auto", "minhop", "ftree", "lash", "updn", "dor", "dfsssp"])
ENGINE = _Engine([*ROUTER.choices, "file"])

seed_option = click.option("--seed", type=int, default=0, metavar="N", help="Seed of all that is random.  [default: 0]")
engine_option = click.option(
    "-R", "--engine", "--routing_engine", "engine", type=ENGINE, default="auto", show_default=True,
    help="Routing engine, or your own as FILE.py:FUNCTION.",
)  # fmt: skip
mesh_option = _choice("--mesh", "odometer", "links", "off", help="What mesh analysis puts in order for lash.")
manager_at_option = click.option(
    "--manager-at", metavar="NODE[:PORT]", help="Where the manager sits.  [default: where the dump was made]"
)
max_smps_option = click.option(
    "--max-smps", "--maxsmps", "max_smps", type=click.IntRange(1), default=4, metavar="N",
    help="SMPs outstanding at once.  [default: 4]",
)  # fmt: skip
switch_order_option = _choice("--switch-order", "discovery", "guid", help="Switch list order; OpenSM's is guid.")
pcap_option = click.option("--pcap", metavar="FILE", help="Write a capture for Wireshark.")
jobs_option = click.option(
    "-j", "--jobs", type=click.IntRange(1), metavar="N", help="Processes to run on.  [default: one per core]"
)
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's cluster instead.")
events_option = click.option("--events", metavar="FILE", help="Stream events as JSON Lines; - for the terminal.")

tuning_options = combined(
    _choice("--nesting", "best", "longest-fastest", "longest-slowest", help="Odometer order of a mesh's dimensions."),
    click.option(
        "--origin", default="search", metavar="RULE|SWITCH", show_default=True,
        help="Origin of a mesh: search, first, farthest (from the defects), or a switch.",
    ),
    click.option("--refit/--no-refit", default=True, help="Fit the layers again to save lanes.  [default: on]"),
    click.option("--even-layers/--no-even-layers", default=True, help="Even out the layers.  [default: on]"),
    click.option(
        "--max-lanes", type=click.IntRange(1, MAX_DATA_LANES), default=8, metavar="N",
        help="Data lanes that routing may use.  [default: 8]",
    ),
    click.option(
        "-w", "--hop-weights", "--hop_weights_file", "hop_weights", metavar="FILE", help="Weights for minhop."
    ),
    click.option("-a", "--roots", "--root_guid_file", "roots", metavar="FILE", help="Root GUIDs for ftree and updn."),
    click.option(
        "-u", "--compute-nodes", "--cn_guid_file", "compute_nodes", metavar="FILE", help="Compute-node GUIDs for ftree."
    ),
    _choice("--climb", "group", "port", help="What ftree balances first on the climb."),
)  # fmt: skip
"""What tunes the engines, apart from `--mesh`."""

routing_options = combined(mesh_option, tuning_options)
"""The keys of `RoutingKeywords`, except `tables`."""

tables_option = click.option(
    "-U", "--tables", "--lfts_file", "tables", metavar="FILE|DIR",
    help="Start from these tables; the engine takes over when the fabric changes.",
)  # fmt: skip

manager_options = combined(
    engine_option, routing_options, tables_option, manager_at_option, switch_order_option, max_smps_option
)
impairment_options = combined(
    _chance("--loss", "lost"), _chance("--duplicate", "duplicated"), _chance("--corrupt", "corrupted")
)
run_options = combined(manager_options, impairment_options)
"""Keys of `Options`."""
