"""`emu compare`."""

from typing import Any

import click

from emu.cli.options import ROUTER, manager_at_option, routing_options, seed_option
from emu.cli.output import json_option, print_json, print_warnings
from emu.jobs.compare import Scored, compare
from emu.report.audit import print_comparison
from emu.report.terminal import progress_bar
from emu.verify.load import DEFAULT_SAMPLES


@click.command("compare")
@click.argument("fabric")
@click.option(
    "-R", "--engine", "engines", type=ROUTER, multiple=True,
    help="An engine to route with, or your own as FILE.py:FUNCTION. May be repeated.",
)  # fmt: skip
@click.option("--tables", "dumps", multiple=True, metavar="FILE|DIR", help="Dumped tables. May be repeated.")
@click.option(
    "--samples", type=click.IntRange(1, 100_000), default=DEFAULT_SAMPLES, metavar="N", show_default=True,
    help="Random permutations for the bandwidth.",
)  # fmt: skip
@routing_options
@manager_at_option
@seed_option
@json_option
def command(fabric: str, as_json: bool, **options: Any) -> int:
    """Put routings of FABRIC side by side: lanes, hops, busiest link, bandwidth, and entries and SLs that differ.

    Tables come first, then engines; entries are compared with the first row's. With no --engine and no --tables it
    compares auto, minhop, updn and dfsssp. The exit status is 0 only if every row is sound.
    """
    with progress_bar() as progress:
        comparison = compare(fabric, progress=progress, **options)
    print_warnings(comparison.warnings)
    for row in comparison.rows:
        if isinstance(row, Scored):
            print_warnings(f"{row.name}: {warning}" if row.engine else warning for warning in row.warnings)
    if as_json:
        print_json(comparison.to_json())
    else:
        print_comparison(comparison)
    return 0 if comparison.sound else 1
