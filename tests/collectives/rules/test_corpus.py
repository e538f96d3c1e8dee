"""Open MPI's recorded verdicts."""

import json

import pytest

from emu.collectives.names import HAN_ALGORITHMS
from emu.collectives.rules.file import read_rules
from emu.collectives.rules.lookup import look_up
from emu.collectives.rules.model import RulesError

RECORDS = {"4.1": "expected.json", "5.x": "expected-5.0.json"}
LIBRARY_WARNINGS = {
    "unimplemented-collective",
    "zero-levels",
    "zero-configs",
    "zero-sizes",
    "segments-off-level-0",
    "unsorted-configs",
    "unsorted-sizes",
    "han-below-global",
}


def recorded(corpus, dialect):
    records = json.loads((corpus / "han" / RECORDS[dialect]).read_text())
    assert sorted(records) == sorted(path.name for path in (corpus / "han").glob("*.rules"))
    return [(corpus / "han" / name, record) for name, record in records.items()]


@pytest.mark.parametrize("dialect", RECORDS)
def test_each_file_gives_the_recorded_rules_or_error(corpus, dialect):
    for path, record in recorded(corpus, dialect):
        if not record["accepted"]:
            with pytest.raises(RulesError) as caught:
                read_rules(path, dialect)
            assert (caught.value.kind, caught.value.line) == (record["error"], record["physical_line"]), path.name
            continue
        read = read_rules(path, dialect)
        assert read.to_json()["rules"] == record["rules"], path.name
        assert {finding.kind for finding in read.findings} & LIBRARY_WARNINGS == set(record["warnings"]), path.name
        algorithms = [
            [rule.collective, rule.message_bytes, HAN_ALGORITHMS[rule.collective].index(rule.algorithm)]
            for rule in read.rules
            if rule.algorithm
        ]
        assert algorithms == record.get("algorithms", []), path.name


@pytest.mark.parametrize("dialect", RECORDS)
def test_a_detected_reading_foretells_each_release(corpus, dialect):
    for path, record in recorded(corpus, dialect):
        try:
            read = read_rules(path)
        except RulesError:
            assert not record["accepted"], path.name
            continue
        outcome = read.releases[dialect]
        assert (outcome != "rejects") == record["accepted"], path.name
        if record["accepted"] and read.to_json()["rules"] != record["rules"]:
            assert outcome == "misreads", path.name


@pytest.mark.parametrize(
    ("dialect", "misread"), [("4.1", ["07", "13", "28", "32", "44", "46"]), ("5.x", ["13", "28", "46"])]
)
def test_silent_misreads_are_named(corpus, dialect, misread):
    accepted = [path for path, record in recorded(corpus, dialect) if record["accepted"]]
    assert [path.name[:2] for path in accepted if read_rules(path, dialect).releases[dialect] == "misreads"] == misread


def test_each_recorded_lookup_matches(corpus):
    for case in json.loads((corpus / "han" / "lookups.json").read_text()):
        read = read_rules(corpus / "han" / case["file"], "4.1")
        found = look_up(read.rules, case["collective"], case["level"], case["comm_size"], case["bytes"])
        assert (found.rule and list(found.rule.dumped[2:])) == case["rule"], case
        if found.rule is None:
            outcome = "no-rule"
        elif found.component != found.rule.component:
            outcome = "component-absent" if "not active" in found.steps[-1] else "component-lacks-collective"
        else:
            outcome = "crash" if read.releases["4.1"] == "crashes" else "rule"
        assert outcome == case["outcome"], case
