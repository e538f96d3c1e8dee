"""The terminal summary of a hunt."""

import shlex

from emu.base.text import counted, first_few, qualified
from emu.report.terminal import labelled, print_facts, print_line, print_verdict
from emu.study.hunt.search import HuntResult

_MOST_SEEDS = 20


def print_hunt(result: HuntResult) -> None:
    for failure in result.failures:
        if failure.shrunk:
            facts = labelled(f"Seed {failure.seed}", failure.reason.split("\n"))
            facts += labelled("Faults", failure.faults or ["none: it fails on the intact fabric"])
            facts += [("Repeats", f"in {failure.repeats} of {failure.reruns} more runs")] if failure.reruns else []
            facts += [("Replay", f"emu scenario {shlex.quote(failure.scenario)}")] if failure.scenario else []
            facts += [("Evidence", failure.scenario.removesuffix(".py"))] if failure.scenario else []
            print_facts(facts)
            print_line()
    others: dict[str, list[str]] = {}
    for failure in result.failures:
        if not failure.shrunk:
            others.setdefault(failure.symptom, []).append(str(failure.seed))
    for symptom, seeds in others.items():
        print_line(f"Failed, and not shrunk: seeds {first_few(seeds, _MOST_SEEDS)}: {symptom}")
    missed = labelled("Never struck", [", ".join(result.kinds_not_reached)] if result.kinds_not_reached else [])
    if missed := missed + labelled("Never reached", result.paths_not_reached):
        print_facts(missed)
    effort = f"{counted(result.runs, 'run')} with {counted(result.faults_injected, 'fault')}"
    finding = counted(len(result.failures), "failure") if result.failures else "all healed"
    print_verdict(qualified(f"{effort}: {finding}.", result.caveat), not result.failures)
