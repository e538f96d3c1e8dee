"""`emu study order`, `failures`, `origin`, `why` and `show`."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args

import click

from emu.base.files import announce_outputs, output_path
from emu.cli.options import (
    Decorator,
    combined,
    command_argument,
    count_option,
    flags_of,
    run_options,
    seed_option,
    type_of,
    worker_options,
)
from emu.cli.output import json_option, print_json, print_warnings
from emu.jobs.explain import explain
from emu.jobs.run import run
from emu.manager.settings import SwitchOrder
from emu.report import documents
from emu.report.terminal import print_line, progress_bar
from emu.scenario.config.options import OPTIONS, ORDER_OPTIONS, read_param_lists
from emu.scenario.config.setup import as_fabric
from emu.study.base import Study, paths_of_study
from emu.study.failures import PART_KINDS, study_failures
from emu.study.ledger import FILE_NAME
from emu.study.order.plan import SWEPT_OPTIONS, study_order
from emu.study.origin import study_origin
from emu.study.stored import load_study

_REPORT_NAME = "report.html"


def _list_option(
    *flags: str, of: Any, metavar: str, help: str, is_one_item: Callable[[str], bool] = lambda text: False
) -> Decorator:
    """An option that takes a list of the click type `of`, with commas or by being repeated.

    A value for which `is_one_item` is true is not split at its commas.
    """

    def split(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[Any]:
        items = (item for text in given for item in ([text] if is_one_item(text) else text.split(",")))
        return [of.convert(item.strip(), option, context) for item in items]

    return click.option(*flags, multiple=True, callback=split, metavar=f"{metavar},...", help=help)


def _swept_option(name: str, keyword: str) -> Decorator:
    """An option of a run, in the form in which `study order` takes a list of its values."""
    option = OPTIONS[name]
    metavar = "|".join(option.choices) or option.metavar or name.upper()

    def is_list_of_switches(text: str) -> bool:
        """`leaf-1,leaf-2` is one order, whereas `a.txt,b.txt` or `guid,a.txt` is a list of orders."""
        orders = (os.path.exists(item) or item.strip() in get_args(SwitchOrder) for item in text.split(","))  # noqa: PTH110
        return name in ORDER_OPTIONS and not any(orders)

    return _list_option(
        *flags_of(name),
        keyword,
        of=type_of(name),
        metavar=metavar.removesuffix("|NAME,..."),
        help=option.help if option.default is None else f"{option.help}  [default: {option.default}]",
        is_one_item=is_list_of_switches,
    )


_report_options = combined(
    click.option("--report", type=click.Path(dir_okay=False), metavar="FILE", help="Write an HTML report."),
    click.option("--plot", type=click.Path(dir_okay=False), metavar="FILE", help="Save the main plot as .svg or .png."),
    click.option("--plots", type=click.Choice(["svg", "png"]), help="Save every plot in --out."),
    json_option,
)
_study_options = combined(
    seed_option,
    worker_options,
    click.option("--out", type=click.Path(file_okay=False), metavar="DIR", help="Save the study here, or resume it."),
    _report_options,
)


@click.group("study")
def study_command() -> None:
    """Answer one question with many runs. The exit status is 1 if any of them ends unsound."""


@study_command.command("order")
@click.argument("fabric")
@command_argument
@count_option("--seeds", "Runs for each setting.  [default: 100; at most 10,000 with --exhaustive]")
@click.option("--exhaustive", is_flag=True, help="Run every discovery order that some timing gives.")
@click.option("--search", type=click.Choice(["worst", "best"]), help="Search for the worst or the best order.")
@combined(*(_swept_option(name, keyword) for name, keyword in SWEPT_OPTIONS.items()))
@click.option(
    "--param", "params", multiple=True, metavar="NAME=VALUE,...", help=OPTIONS["params"].help,
    callback=lambda context, parameter, words: read_param_lists(words) or None,
)  # fmt: skip
@run_options(*SWEPT_OPTIONS, "params")
@_study_options
def order(**options: Any) -> int:
    """Does the order of replies change the routing?

    Runs each seed on FABRIC with every combination of the options that are given as lists.
    """
    return _run_study(study_order, **options)


@study_command.command("failures")
@click.argument("fabric")
@command_argument
@_list_option(
    "--parts", of=click.Choice(PART_KINDS), metavar="KIND",
    help="What may fail: switch, switch-cable, host-cable.  [default: all]",
)  # fmt: skip
@count_option("-k --at-once", "Parts that fail together.", default=1, metavar="K")
@count_option("--samples", "Failures to draw at random.  [default: all, or 200 with --at-once]")
@click.option("--nodes", multiple=True, metavar="HOSTLIST", help="A job's machines, as node-[01-64]. Repeatable.")
@run_options()
@_study_options
def failures(parts: list[str], **options: Any) -> int:
    """Which cable or switch can the fabric least afford to lose?

    Fails each part of FABRIC in turn, lets the manager heal, and ranks the parts by the harm done.
    """
    if parts:
        options["parts"] = parts
    return _run_study(study_failures, **options)


@study_command.command("origin", context_settings={"default_map": {"engine": "lash"}})
@click.argument("fabric")
@run_options()
@_study_options
def origin(**options: Any) -> int:
    """Does the origin of a damaged mesh matter?

    Routes FABRIC with each switch as the origin, and sets the lanes needed against the distance from the defects.
    """
    return _run_study(study_origin, **options)


@study_command.command("why")
@click.argument("fabric")
@click.argument("first")
@click.argument("second")
@command_argument
@run_options()
@seed_option
@json_option
def why(fabric: str, first: str, second: str, as_json: bool, **options: Any) -> int:
    """Why do two runs on FABRIC differ?

    FIRST and SECOND are each a seed, or an order as for --discovery-order. It tells where the orders part, what differs
    in tables and SLs, and which pair of switches forced an extra lane.
    """
    loaded = as_fabric(fabric)
    with progress_bar() as progress:
        results = [run(loaded, progress=progress, **options | _seed_or_order(word)) for word in (first, second)]
    explanation = explain(*results)
    print_warnings(dict.fromkeys(warning for result in results for warning in result.warnings))
    if as_json:
        print_json(explanation.to_json())
    else:
        for sentence in explanation.sentences:
            print_line(sentence)
    return 0 if all(result.sound for result in results) else 1


def _seed_or_order(word: str) -> dict[str, Any]:
    return {"seed": int(word)} if re.fullmatch("-?[0-9]{1,40}", word) else {"discovery_order": word}


@study_command.command("show")
@click.argument("folder", metavar="DIR")
@click.option("--out", type=click.Path(file_okay=False), metavar="DIR", help="Write its CSV, JSON and HTML files here.")
@_report_options
def show(folder: str, **options: Any) -> int:
    """Show the study saved in DIR, without running it.

    It may be unfinished, still running, or made by an earlier release. DIR is only read.
    """

    def load(*, out: str | None, **_: Any) -> Study[Any]:
        study = load_study(folder)
        if out is not None:
            if Path(out, FILE_NAME).exists():
                raise click.UsageError(f"{out} holds a study, whose files would be replaced; give another --out")
            study.write(out)
        return study

    return _run_study(load, **options)


def _run_study(
    function: Callable[..., Study[Any]],
    *,
    out: str | None,
    report: str | None,
    plot: str | None,
    plots: Literal["svg", "png"] | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Get a study from `function`, print it, and write the reports and plots that the flags ask for."""
    own_report = None if out is None else output_path(out) / _REPORT_NAME
    if report and own_report and os.path.realpath(report) == os.path.realpath(own_report):
        own_report = None
    announce_outputs(*paths_of_study(out), own_report, report, plot)
    if plots:
        if out is None:
            raise click.UsageError("--plots needs --out, for the folder to save them in")
        announce_outputs(*Path(out).glob(f"*.{plots}"))  # which pictures there will be depends on the rows
    if plot is not None:
        documents.require_plot_format(Path(plot).suffix)
    if plots:
        documents.require_plot_format(plots)
    try:
        with progress_bar() as progress:
            study = function(out=out, progress=progress, **options)
    except KeyboardInterrupt:
        if out is not None:
            click.echo("The finished runs are saved; the same command resumes the study.", err=True)
        raise
    # The answer goes first, so that a file that cannot be written does not lose it.
    print_warnings(study.warnings)
    if as_json:
        print_json(study.to_json())
    else:
        documents.view_of(study).print(", ".join(filter(None, (out, report, plot))))
    if own_report is not None:
        documents.write_report(study, own_report)
    if plots and out is not None:
        documents.save_plots(study, out, plots)
    if report is not None:
        documents.write_report(study, report)
    if plot is not None:
        documents.save_plot(study, plot)
    return 0 if study.sound else 1
