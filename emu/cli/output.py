"""Where a command's words go: with `--json`, one object on standard output and all else on standard error."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from emu.base.text import printable

if TYPE_CHECKING:
    from emu.base.events import Event

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")


def print_json(result: Mapping[str, Any]) -> None:
    click.echo(json.dumps(result))


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)


@contextlib.contextmanager
def event_stream(path: str | None, as_json: bool) -> Iterator["Callable[[Event], None] | None"]:
    """Each event is a whole line at once, so a file can be followed while it grows."""
    if path is None:
        yield None
    elif path == "-":
        yield lambda event: click.echo(json.dumps(event.to_json()), err=as_json)
    else:
        with Path(path).open("w", encoding="utf-8") as stream:
            yield lambda event: click.echo(json.dumps(event.to_json()), file=stream)
