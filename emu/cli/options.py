"""Options that several commands share. Each reaches the command as the keyword that the Python API takes.

The options of a run are declared in `emu.scenario.config.options`. This module turns those declarations into click
flags.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import click
from click.core import ParameterSource

from emu.base.errors import UsageError
from emu.formats.text import c_integer
from emu.routing.registry import ENGINES, engine_name
from emu.scenario.config.options import OPTIONS, Flags, RoutingKeywords, flag_of, read_params

Decorator: TypeAlias = Callable[[Any], Any]


class _Number(click.FloatRange):
    """A range that also refuses NaN, which click lets through as it is neither below nor above a bound."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


class EngineChoice(click.Choice[str]):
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


def _bits(text: str | int) -> int:
    if (number := c_integer(str(text))) is None:
        raise ValueError(f"{text} is not a number of 64 bits at most, such as 0xfe80.")
    return number


def type_of(name: str) -> Any:
    """The click type that reads one value of an option of a run."""
    option = OPTIONS[name]
    if name == "engine":
        return EngineChoice(ENGINES)
    if option.metavar in ("PREFIX", "MASK"):
        return _bits
    if option.bounds is None:
        return click.Choice(option.choices) if option.choices else click.STRING
    least, most = option.bounds
    if isinstance(option.default, float):
        return _Number(least, most)
    return click.IntRange(int(least), None if most == math.inf else int(most))


def flags_of(name: str) -> list[str]:
    """emu's spelling of an option of a run, followed by OpenSM's."""
    return [flag_of(name), *OPTIONS[name].flags]


def combined(*decorators: Decorator) -> Decorator:
    """One decorator that has the effect of writing these above a command, in this order."""
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def count_option(flags: str, help: str, *, least: int = 1, most: int | None = None, **more: Any) -> Decorator:
    """An option that takes a whole number. `flags` are click's declarations, separated by spaces."""
    more.setdefault("metavar", "N")
    return click.option(*flags.split(), type=click.IntRange(least, most), show_default=True, help=help, **more)


def run_option(name: str) -> Decorator:
    """The flag for one option of a run."""
    option = OPTIONS[name]
    flag = flag_of(name)
    declare = functools.partial(click.option, metavar=option.metavar, help=option.help)
    if name == "params":
        return declare(flag, name, multiple=True, callback=lambda _context, _option, words: read_params(words) or None)
    if isinstance(option.default, bool) and option.metavar is None:
        shown = "on" if option.default else "off"
        return declare(f"{flag}/--no-{flag[2:]}", default=option.default, help=f"{option.help}  [default: {shown}]")
    declare = functools.partial(declare, *flags_of(name), name, type=type_of(name))
    if option.default is None or isinstance(option.default, bool):  # click would turn `--manager`'s True into text
        return declare(callback=lambda _context, _option, value: option.default if value is None else value)
    return declare(default=option.default, help=f"{option.help}  [default: {option.default}]")


def run_options(*left_out: str) -> Decorator:
    """The flags for all the options of a run, except those named."""
    names = sorted((name for name in Flags.__annotations__ if name not in left_out), key=lambda name: name != "engine")
    return combined(*map(run_option, names), _defaults_yield_to_config)


def routing_options() -> Decorator:
    """The flags for the options that steer a routing engine, and for the manager's place."""
    names = [name for name in RoutingKeywords.__annotations__ if name != "tables"]
    return combined(*map(run_option, [*names, "manager_at"]), _defaults_yield_to_config)


def _defaults_yield_to_config(command: Callable[..., Any]) -> Callable[..., Any]:
    """With `--config`, an option that opensm.conf can set reaches the command only if its flag was given."""

    @functools.wraps(command)
    def with_given(*arguments: Any, **options: Any) -> Any:
        if options["config"] is not None:
            source_of = click.get_current_context().get_parameter_source
            for name, option in OPTIONS.items():
                if option.key and source_of(name) is not ParameterSource.COMMANDLINE:
                    options.pop(name, None)
        return command(*arguments, **options)

    return with_given


command_argument = click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
seed_option = click.option("--seed", type=int, default=0, metavar="N", help="Random seed.  [default: 0]")
events_option = click.option("--events", metavar="FILE", help="Write events as JSON Lines; - for the terminal.")
capture_options = combined(
    click.option("--pcap", metavar="FILE", help="Write a capture for Wireshark."),
    click.option("--timeline", metavar="FILE", help="Write a timeline for Perfetto."),
)
worker_options = combined(
    count_option("-j --jobs", "Processes to run on.  [default: one per core]"),
    click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster."),
)
