"""Where a command's words go: with `--json`, one object on standard output and all else on standard error."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import click

from emu.base.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")


def print_json(result: Mapping[str, Any]) -> None:
    click.echo(json.dumps(result))


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)
