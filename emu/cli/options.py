"""Options that several commands share. Each reaches the command as the keyword that the Python API takes."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from emu.base.errors import UsageError
from emu.formats.text import c_integer
from emu.routing.registry import ENGINES, engine_name
from emu.scenario.options import OPTIONS, Flags, RoutingKeywords, flag_of
from emu.scenario.params import read_params

Command = TypeVar("Command", bound=Callable[..., Any])


class _Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def combined(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


class _Engine(click.Choice[str]):
    """A built-in engine's name, several to try in turn, or a user's own as FILE.py:FUNCTION."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if value.endswith(".py"):
            self.fail(f"name the function too, as in {value}:route.", param, ctx)
        if ":" in value:
            return str(value)
        try:
            names = engine_name(value)
        except UsageError as error:
            self.fail(f"{error}.", param, ctx)
        return super().convert("file", param, ctx) if names == "file" else names


ROUTER = _Engine([name for name in ENGINES if name != "file"])
ENGINE = _Engine(ENGINES)


def _bits(text: str | int) -> int:
    if (number := c_integer(str(text))) is None:
        raise ValueError(f"{text} is not a number of 64 bits at most, such as 0xfe80.")
    return number


def type_of(name: str) -> Any:
    """How the command line reads one value of an option of a run."""
    option = OPTIONS[name]
    if option.metavar in ("PREFIX", "MASK"):
        return _bits
    if option.bounds is not None:
        least, most = option.bounds
        if not isinstance(option.default, float):
            return click.IntRange(int(least), None if most == math.inf else int(most))
        return _Number(least, most)
    return ENGINE if name == "engine" else click.Choice(option.choices) if option.choices else click.STRING


def flags_of(name: str) -> list[str]:
    return [flag_of(name), *OPTIONS[name].flags]


def options_named(*names: str) -> Callable[[Command], Command]:
    return combined(*map(_flag_for, names), *[_defaults_yield_to_config] * ("config" in names))


def _defaults_yield_to_config(command: Callable[..., Any]) -> Callable[..., Any]:
    """With `--config`, an option that it can set reaches the command only if its flag was given."""

    @functools.wraps(command)
    def with_given(*arguments: Any, **options: Any) -> Any:
        if options["config"] is not None:
            source_of = click.get_current_context().get_parameter_source
            for name, option in OPTIONS.items():
                if option.key and source_of(name) is not ParameterSource.COMMANDLINE:
                    options.pop(name, None)
        return command(*arguments, **options)

    return with_given


def run_options_but(*left_out: str) -> Callable[[Command], Command]:
    return options_named(*(name for name in _IN_ORDER if name not in left_out))


def _flag_for(name: str) -> Callable[[Any], Any]:
    option, flag = OPTIONS[name], flag_of(name)
    if name == "params":
        return click.option(
            flag, name, multiple=True, metavar=option.metavar, help=option.help,
            callback=lambda context, parameter, words: read_params(words) or None,
        )  # fmt: skip
    if isinstance(option.default, bool) and option.metavar is None:
        shown = "on" if option.default else "off"
        return click.option(
            f"{flag}/--no-{flag[2:]}", default=option.default, help=f"{option.help}  [default: {shown}]"
        )
    is_plain = option.default is not None and not isinstance(option.default, bool)
    return click.option(
        *flags_of(name), name, type=type_of(name), metavar=option.metavar, default=option.default if is_plain else None,
        callback=lambda context, parameter, value: option.default if value is None else value,
        help=option.help + (f"  [default: {option.default}]" if is_plain else ""),
    )  # fmt: skip


_IN_ORDER: Iterable[str] = sorted(Flags.__annotations__, key=lambda name: name != "engine")

run_options: Callable[[Any], Any] = run_options_but()
routing_options: Callable[[Any], Any] = options_named(
    *(name for name in RoutingKeywords.__annotations__ if name != "tables")
)
engine_option = _flag_for("engine")
manager_at_option = _flag_for("manager_at")

command_argument = click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
seed_option = click.option("--seed", type=int, default=0, metavar="N", help="Seed of all that is random.  [default: 0]")
capture_options = combined(
    click.option("--pcap", metavar="FILE", help="Write a capture for Wireshark."),
    click.option("--timeline", metavar="FILE", help="Write a timeline for Perfetto."),
)
job_failure_options = combined(
    click.option("--cut", multiple=True, metavar="NODE:PORT", help="Run again with this cable cut. May be repeated."),
    click.option("--fail", multiple=True, metavar="NODE", help="Run again with this node down. May be repeated."),
)
jobs_option = click.option(
    "-j", "--jobs", type=click.IntRange(1), metavar="N", help="Processes to run on.  [default: one per core]"
)
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's cluster instead.")
events_option = click.option("--events", metavar="FILE", help="Stream events as JSON Lines; - for the terminal.")
