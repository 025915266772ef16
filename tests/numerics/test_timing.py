import json
from functools import partial

import numpy as np
import pytest

import explorer
from explorer.backends import timing
from explorer.backends.timing import Timing
from explorer.errors import CannotRunError
from tests.support import case, graph


@pytest.fixture(autouse=True)
def _few_rounds(monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS", 0.01)


def timed(speedup, noise, seed=0, rounds=40):
    before, after = np.random.default_rng(seed).lognormal(-6, noise, (2, rounds))
    return Timing("site", "engine", tuple(before * speedup), tuple(after))


def test_noise_is_no_measurable_difference():
    claims = sum(timed(1, 0.3, seed).measurable for seed in range(200))
    assert claims <= 2
    assert "no measurable difference" in timed(1.01, 0.001).summary


def test_real_differences_are_found_in_both_directions():
    assert "× as fast" in timed(2, 0.1).summary
    assert "× as slow" in timed(0.5, 0.1).summary
    low, high = timed(2, 0.1).interval
    assert low < 2 < high


def test_the_two_take_turns_to_go_first(monkeypatch):
    monkeypatch.setattr(timing, "_SHORTEST_BATCH", 1e-12)
    calls = []
    before, after = timing._in_turns(*(partial(timing._seconds, calls.append, c) for c in "ba"))
    assert len(before) == len(after) >= 9
    assert "".join(calls[4:12]) == "baabbaab"


def test_a_site_is_timed_on_its_real_shape():
    session = explorer.load(case("dynamic_batch"))
    result = session.measure(session.sites[0], {"x": np.ones((7, 4))})
    assert "float32[7,4]" in result.summary and "optimizer off" in repr(result)
    assert json.dumps(result.to_record()) and "<table" in result._repr_html_()


def test_without_a_run_a_static_shape_will_do():
    model = graph("s = Sigmoid(x) m = Mul(x, s) y = mine.Op(m)")
    model.opset_import.add(domain="mine", version=1)
    session = explorer.load(model)
    assert "Random values of the declared shape" in repr(session.measure(session.sites[0]))


def test_a_shared_intermediate_is_pointed_out():
    session = explorer.load(case("sigmoid_fanout"))
    assert "must stay for other readers" in repr(session.measure(session.sites[0]))


def test_the_whole_model_needs_a_change():
    session = explorer.load(case("quick"))
    with pytest.raises(explorer.ExplorerError, match="nothing to time"):
        session.measure()
    session.apply_all()
    assert len(session.measure().after) >= 9


def test_a_stand_in_is_not_timed():
    session = explorer.load(case("bfloat16"))
    with pytest.raises(CannotRunError, match="stand-in"):
        session.measure(session.sites[0])
