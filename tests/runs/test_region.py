import json
from dataclasses import replace

import hand_models
import numpy as np
import pytest
from jax.tree_util import Partial

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import follow
from mfcp_compiler.model import SparseGraph
from mfcp_compiler.runs.region import Region

EARLY = replace(hand_models.contact_rate(), domain=lambda m: m[0] >= 0.9)
IDLE = Partial(EARLY.idle)


def epidemics(flows):
    """Points along uncontrolled SIR flows from random starts inside the domain."""
    rng = np.random.default_rng(1)
    t = 360 * rng.random(50)
    starts = EARLY.state_space.draw(rng, flows, "uniform")
    laws = [follow(EARLY, IDLE, 0.0, m).laws_at(t) for m in starts]
    return np.tile(t, flows), np.vstack(laws)


@pytest.fixture(scope="module")
def early():
    return Region(EARLY, IDLE)


def test_without_a_domain_every_law_is_inside():
    model = hand_models.poster(5)
    region = Region(model, model.idle)
    assert region.contains(np.zeros(100), np.random.default_rng(0).dirichlet(np.ones(5), 100)).all()
    assert region.describe()["summary"] == "every law"


def test_any_flow_from_the_domain_is_inside(early):
    assert early.contains(*epidemics(20)).all()


def test_a_law_far_from_the_domain_and_its_flows_is_refused(early):
    laws = np.array([[0.95, 0.05, 0], [0.1, 0.8, 0.1], [0.4, 0.6, 0]])
    with pytest.raises(ProblemError, match=r"point 2 of 3 .* outside `domain`.* 2 points"):
        early.require(np.full(3, 100.0), laws)


def test_a_law_that_flows_reach_only_later_is_refused_before_then(early):
    t, m = epidemics(1)
    late = (m[:, 0] < 0.7) & (m[:, 1] < 0.02)
    assert late.any()
    assert not early.contains(0 * t, m)[late].any()


def test_the_boundary_of_the_domain_is_inside_up_to_rounding(early):
    laws = np.array([[0.9 - 1e-12, 0, 0.1], [0.7, 0, 0.3]])
    assert early.contains(np.full(2, 0.0), laws).tolist() == [True, False]


def test_conserved_masses_must_be_those_of_initial():
    model = replace(hand_models.vaccination(), graph=SparseGraph(3, np.array([0]), np.array([1])))
    region = Region(model, model.idle)
    region.require(np.zeros(1), np.array([[0.1, 0.7, 0.2]]))
    with pytest.raises(ProblemError, match=r"mass 0\.5 in S, I.* kept the 0\.8"):
        region.require(np.zeros(1), np.array([[0.1, 0.4, 0.5]]))
    assert json.loads(json.dumps(region.describe()))["blocks"][1] == {"states": ["R"], "mass": 0.2}
