from dataclasses import replace

import hand_models
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler.dgm.probe import Probe
from mfcp_compiler.dgm.survey import survey
from mfcp_compiler.model.state_space import KINDS


def surveyed(model):
    return survey(Probe(model), model.state_space)


def indexed(f, **keys):
    return mfcp.compile(mfcp.Problem(**{"states": 3, "T": 1, "M": 2, "f": f} | keys))


def test_states_that_can_be_swapped_share_a_class():
    assert set(surveyed(hand_models.poster(6)).classes) == {0}
    classes = np.array(surveyed(hand_models.weighted(10)).classes)
    residue = np.arange(10) % 7  # the weights depend on nothing else
    assert np.array_equal(classes[:, None] == classes, residue[:, None] == residue)


def test_a_cost_that_one_state_pays_only_when_crowded_sets_it_apart():
    model = hand_models.quadratic(8, terminal=lambda m: 10 * m + jnp.maximum(m[3] - 0.95, 0))
    classes = surveyed(model).classes
    assert classes.count(classes[3]) == 1


def test_a_ring_shares_its_features_and_a_line_does_not():
    f = "Sum(a[j]**2 / 2, j) + m[i]"
    ring = surveyed(indexed(f, states=40, edges="Mod(i - j, d) == 1 or Mod(j - i, d) == 1"))
    line = surveyed(indexed(f, states=40, edges="Abs(i - j) == 1"))
    assert (len(set(ring.classes)), len(set(line.classes))) == (1, 40)
    assert ring.local


def test_only_the_infected_grow_from_a_trace():
    assert surveyed(hand_models.contact_rate()).contagious == [[1]]


def test_a_tracked_aggregate_is_found():
    found = surveyed(mfcp.compile(mfcp.load("thermostats")))
    (direction,) = np.array(found.aggregates)
    assert np.allclose(direction / direction[0], np.repeat([1, -1], 10))
    assert not found.varies


@pytest.mark.parametrize("f", ["log(m[i])", "m[i] * log(m[i])", "Sum(a[j]**2 / m[j], j)"])
def test_a_cost_with_a_limit_on_the_faces_is_fit(f):
    assert np.isfinite(surveyed(indexed(f, g="m[i]")).fastest)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"f": "-log(m[0])"}, r"running cost has no finite value at t = .*0=0,"),
        ({"f": "sqrt(m[i] - 0.2)"}, "running cost has no finite value at t = "),
        ({"f": 0, "g": "1 / m[i]**2"}, "terminal cost has no finite value at t = "),
        ({"f": 0, "rates": "a[j] + m[j] - 0.5"}, r"rate \d -> \d is -0.5 at t = "),
    ],
)
def test_an_unfit_problem_is_refused_with_the_point(keys, message):
    with pytest.raises(mfcp.ProblemError, match=message):
        surveyed(indexed(**keys))


@pytest.mark.parametrize("kind", KINDS)
def test_starts_keep_to_the_domain_and_to_conserved_masses(kind):
    model = mfcp.compile(mfcp.load("age_groups"))
    model = replace(model, domain=lambda m: m[4:8].sum() < 0.05)
    m = model.state_space.draw(np.random.default_rng(0), 200, kind)
    assert np.allclose(m.reshape(200, 4, 4).sum(axis=1), [0.27, 0.33, 0.27, 0.13])
    assert m.min() >= 0
    assert jax.vmap(model.domain)(m).all()
