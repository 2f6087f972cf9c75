import pytest

from servowarp.errors import ServowarpError
from servowarp.identification import SyntheticConfig
from servowarp.identification.holdout import hold_out
from servowarp.identification.synthetic import synthesize


@pytest.fixture(scope="module")
def logs():
    return synthesize(SyntheticConfig(servo="xl330", mass=[0.1, 0.2], kp=[100, 200, 400]))


@pytest.mark.parametrize(
    ("rule", "belongs"),
    [
        ("auto", lambda log: log.kp == 200),
        ("KP = 100, 400.0", lambda log: log.kp != 200),
        ("mass=0.2", lambda log: log.pendulum.mass == 0.2),
        ("trajectory=Sin_Sin", lambda log: log.trajectory == "sin_sin"),
        ("none", lambda log: False),
    ],
)
def test_a_rule_holds_out_what_it_names(logs, rule, belongs):
    assert hold_out(logs, rule, 0)[0].tolist() == [belongs(log) for log in logs]


def test_random_follows_the_seed_and_is_the_default_for_few_gains(logs):
    first, again, other = (hold_out(logs, "random=0.5", seed)[0].tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert sum(first) == 12
    assert hold_out(logs[:2], "auto", 0)[0].sum() == 1


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("kp=5", "they have 100, 200, 400"),
        ("mass=0.1,0.2", "no log to fit"),
        ("mas=1", "'mass'"),
        ("random=2", "share"),
    ],
)
def test_a_bad_rule_is_explained(logs, rule, message):
    with pytest.raises(ServowarpError, match=message):
        hold_out(logs, rule, 0)
