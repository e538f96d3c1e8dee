from emu.base.randomness import Stream


def draws(seed, name):
    stream = Stream(seed, name)
    return [stream.below(1000) for _ in range(4)]


def test_a_stream_is_fixed_for_good_by_its_seed_and_name():
    assert draws(7, "a") == [74, 931, 525, 145]
    assert draws(8, "a") != draws(7, "a") != draws(7, "b")


def test_draws_cover_their_range_and_no_more():
    stream = Stream(0, "range")
    assert {stream.between(2, 4) for _ in range(100)} == {2, 3, 4}
    assert sorted(shuffled := stream.shuffled(range(20))) == list(range(20)) != shuffled
    assert not any(stream.chance(0) for _ in range(100)) and all(stream.chance(1) for _ in range(100))
    assert 200 < sum(stream.chance(0.25) for _ in range(1000)) < 300
