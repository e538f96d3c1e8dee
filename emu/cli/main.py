"""The `emu` command. A subcommand's module is imported only when it runs, so that `--help` is quick."""

import importlib
import os
import sys
from collections.abc import Sequence

import click

from emu.base.errors import CrashError, EmuError, ProgramError, RoutingError, StuckError, UnsoundError
from emu.base.files import guarded
from emu.base.text import printable
from emu.base.version import VERSION

_COMMANDS = {
    "run": ("run", "Discover, route and program a fabric, and check the result."),
    "generate": ("generate", "Write a generated fabric as ibnetdiscover text."),
    "check": ("audit", "Audit a site's forwarding tables, or its cabling."),
    "trace": ("audit", "Print one path hop by hop."),
    "compare": ("audit", "Put engines, or sets of tables, side by side."),
    "diff": ("diff", "Compare two dumps of a fabric, or a plan and a dump."),
    "scenario": ("scenario", "Run a scenario script."),
    "hunt": ("hunt", "Search for faults from which the fabric does not heal."),
    "traffic": ("traffic", "Run a traffic pattern between the hosts."),
    "rules": ("rules", "Explain, check or convert an Open MPI HAN rules file."),
    "collective": ("traffic", "Run one collective and check its result."),
    "study": ("study", "Study discovery orders, failures or mesh origins over many runs."),
    "serve": ("serve", "Stand in for ibsim, for the real OpenSM and its tools."),
}
"""For each command NAME: the module of this package that defines `NAME_command`, and its line in `emu --help`."""

_EXIT_UNSOUND = 1
_EXIT_BAD_INPUT = 2
_EXIT_CLOSED_PIPE = 141
"""What a shell reports for a program that SIGPIPE killed."""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _ = _COMMANDS[cmd_name]
        command: click.Command = getattr(importlib.import_module(f"emu.cli.{module}"), f"{cmd_name}_command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            import difflib  # noqa: PLC0415 - importing it takes 3 ms

            close = difflib.get_close_matches(args[0], _COMMANDS, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"To bring a fabric up: emu run {args[0]}"
            ctx.fail(f"No such command {args[0]!r}. {hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would turn this into status 1, which means "unsound"
            _discard_output()
            return _EXIT_CLOSED_PIPE


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="emu")
def group() -> None:
    """A deterministic InfiniBand fabric emulator.

    FABRIC is a dump (of ibnetdiscover, iblinkinfo, ibdiagnet, OpenSM or ibsim; gzip too; - for standard input), a
    folder of dumps, or a spec such as torus:5x8x6, fattree:radix=36,levels=3 or rails:machines=64.

    The exit status is 0 for a sound result, 1 for an unsound one, and 2 for bad input or usage.
    """


def execute(arguments: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit status. An error becomes one message on standard error."""
    if sys.stdout is None:
        return _fail("standard output is closed", _EXIT_BAD_INPUT)
    try:
        with guarded():
            status = group.main(arguments, prog_name="emu", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return _EXIT_BAD_INPUT
    except click.Abort:
        raise KeyboardInterrupt from None
    except (CrashError, ProgramError, RoutingError, StuckError, UnsoundError) as error:
        return _fail(str(error), _EXIT_UNSOUND)
    except EmuError as error:
        return _fail(str(error), _EXIT_BAD_INPUT)
    except MemoryError:
        return _fail("out of memory", _EXIT_BAD_INPUT)
    except BrokenPipeError:
        _discard_output()
        return _EXIT_CLOSED_PIPE
    except OSError as error:
        _discard_output()
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}", _EXIT_BAD_INPUT)
    return int(status or 0)


def _fail(message: str, status: int) -> int:
    click.echo("emu: " + "\n".join(map(printable, message.split("\n"))), err=True)
    return status


def _discard_output() -> None:
    """Stop the interpreter from failing again when it flushes standard output at exit."""
    if sys.stdout is sys.__stdout__ and sys.stdout is not None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
