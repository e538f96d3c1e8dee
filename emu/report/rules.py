"""A rules file and a look-up in it, for the terminal."""

from emu.base.text import counted
from emu.collectives.rules.file import RulesFile
from emu.collectives.rules.lookup import Lookup
from emu.report.terminal import labelled, print_facts, print_line, print_table

_OUTCOMES = {
    "reads": "reads it",
    "misreads": "misreads it in silence",
    "rejects": "rejects it, and uses its defaults",
    "crashes": "crashes on it",
}


def print_rules(file: RulesFile) -> None:
    rows = [
        [rule.line, *rule.dumped[:-1], rule.component + (f" @{rule.algorithm}" if rule.algorithm else "")]
        for rule in file.rules
    ]
    if rows:
        print_table(["line", "collective", "level", "from ranks", "from bytes", "component"], rows)
        print_line()
    releases = [(f"Open MPI {name}", _OUTCOMES[outcome]) for name, outcome in file.releases.items()]
    print_facts([("read", f"{counted(len(rows), 'rule')} in the {file.dialect} dialect"), *releases])


def print_lookup(lookup: Lookup) -> None:
    origin = f"line {lookup.rule.line} names {lookup.rule.component}" if lookup.rule else "none"
    print_facts([("component", lookup.component), ("rule", origin), *labelled("because", lookup.steps)])
