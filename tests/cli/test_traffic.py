import pytest

SMALL = ("traffic", "fattree:radix=4,levels=2", "--bytes", 9000, "--messages", 2)
FAULTS = ("--loss", 0.1, "--duplicate", 0.05, "--corrupt", 0.02)


def test_json_has_the_fixed_keys_and_a_seed_repeats(cli):
    first, again, other = (cli(*SMALL, "--pattern", "incast", *FAULTS, "--json", "--seed", seed) for seed in (1, 1, 2))
    expected = {"sent": 14, "delivered": 14, "failed": 0, "delivered_twice": 0, "out_of_order": 0, "damaged": 0}
    assert first.status == first.json["deadlocks"] == 0
    assert expected.items() <= first.json.items()
    assert first.json["retransmits"] > 0
    assert first.out == again.out
    assert first.json["trace_digest"] != other.json["trace_digest"]


def test_the_summary(cli):
    outcome = cli(*SMALL, "--shifts", 2)
    assert outcome.status == 0
    for text in ("shift between 16 pairs of 8 hosts", "32 delivered", "of the link rate", "p99", "Busiest links"):
        assert text in outcome.out


def test_a_deadlock_is_named_and_unsound(cli):
    arguments = ("traffic", "torus:6", "--engine", "minhop", "--shifts", 3, "--messages", 1, "--bytes", 200_000)
    text, as_json = cli(*arguments), cli(*arguments, "--json")
    assert text.status == as_json.status == 1
    assert as_json.json["deadlocks"] >= 1
    assert len(links := as_json.json["first_deadlock"]["links"]) == 6
    assert all(link in text.out for link in links)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--bytes", 1 << 40], "at most 67,108,864 bytes"),
        (["--messages", 10**9], "too many"),
        (["--host", "host-1"], "at least 2 hosts"),
        (["--host", "host-1", "--host", "leaf-0"], "is a switch"),
        (["--host", "host-1", "--host", "host-1"], "listed twice"),
        (["--pattern", "incast", "--shifts", 2], "shift pattern only"),
    ],
)
def test_bad_usage_gets_one_message(cli, arguments, message):
    outcome = cli(*SMALL, *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_messages_that_cannot_all_fit_in_memory_are_refused(cli):
    outcome = cli("traffic", "torus:8x8", "--bytes", 32 << 20)
    assert outcome.status == 2
    assert "between 64 hosts a message has at most 16,777,216 bytes" in outcome.err


def test_a_host_outside_the_subnet_is_refused(cli, tmp_path):
    (tmp_path / "net").write_text('Hca 1 "a"\n[1] "s"[1]\n\nSwitch 2 "s"\n[1] "a"[1]\n\nHca 1 "spare"\n')
    outcome = cli("traffic", tmp_path / "net", "--host", "a", "--host", "spare")
    assert outcome.status == 2
    assert "spare:1 is not cabled to the manager's subnet" in outcome.err
