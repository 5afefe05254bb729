import json
from dataclasses import replace

import hand_models
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import SparseGraph
from mfcp_compiler.runs.region import Region

EARLY = replace(hand_models.contact_rate(), domain=lambda m: m[0] >= 0.9)


def epidemics(seed, flows, points):
    """Laws along SIR flows from random starts inside the domain."""
    rng = np.random.default_rng(seed)

    def drift(t, m):
        return [-0.2 * m[0] * m[1], (0.2 * m[0] - 0.1) * m[1], 0.1 * m[1]]

    return np.vstack(
        [
            solve_ivp(drift, (0, 360), start, dense_output=True).sol(360 * rng.random(points)).T
            for start in EARLY.state_space.draw(rng, flows, "uniform")
        ]
    )


@pytest.fixture(scope="module")
def early():
    laws = epidemics(0, flows=64, points=16)
    return Region(EARLY, laws[laws[:, 0] < 0.9])


def test_without_a_domain_every_law_is_inside():
    region = Region(hand_models.poster(5), np.empty((0, 5)))
    assert region.contains(np.random.default_rng(0).dirichlet(np.ones(5), 100)).all()
    assert region.describe()["summary"] == "every law"


def test_flows_that_training_never_followed_are_inside(early):
    assert early.contains(epidemics(1, flows=20, points=50)).all()


def test_a_law_far_from_the_domain_and_its_flows_is_refused(early):
    laws = np.array([[0.95, 0.05, 0], [0.1, 0.8, 0.1], [0.4, 0.6, 0]])
    with pytest.raises(ProblemError, match=r"point 2 of 3 .* outside `domain`.* 2 points"):
        early.require(laws)


def test_the_boundary_of_the_domain_is_inside_up_to_rounding():
    region = Region(EARLY, np.empty((0, 3)))
    laws = np.array([[0.9 - 1e-12, 0, 0.1], [0.89, 0, 0.11]])
    assert region.contains(laws).tolist() == [True, False]


def test_conserved_masses_must_be_those_of_initial():
    model = replace(hand_models.vaccination(), graph=SparseGraph(3, np.array([0]), np.array([1])))
    region = Region(model, np.empty((0, 3)))
    region.require(np.array([[0.1, 0.7, 0.2]]))
    with pytest.raises(ProblemError, match=r"mass 0\.5 in S, I.* kept the 0\.8"):
        region.require(np.array([[0.1, 0.4, 0.5]]))
    assert json.loads(json.dumps(region.describe()))["blocks"][1] == {"states": ["R"], "mass": 0.2}
