from dataclasses import replace

import hand_models
import jax.numpy as jnp
import numpy as np
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler.planning.plan import Effort

BACKWARD = replace(hand_models.poster(2), lower=np.eye(2) - 1)


def test_a_plan_that_would_use_a_negative_rate_is_refused():
    with pytest.raises(mfcp.ProblemError, match="the rate 1 -> 0 is -"):
        mfcp.plan(BACKWARD)


def test_a_flow_is_refused_only_once_a_negative_rate_moves_mass():
    def pull(t, m):
        return jnp.array([[0.0, 0.0], [-1.0, 0.0]])

    assert mfcp.simulate(BACKWARD, pull, initial=[1, 0]).cost == pytest.approx(12)
    with pytest.raises(mfcp.ProblemError, match="the rate 1 -> 0 is -1 at t = 0,"):
        mfcp.simulate(BACKWARD, pull, initial=[0.9, 0.1])


@pytest.mark.slow
def test_a_plan_whose_cost_has_no_lower_bound_is_refused(monkeypatch):
    monkeypatch.setattr(Effort, "full", lambda model: Effort(3, 4, 3, 10))
    model = mfcp.compile(mfcp.Problem(states=2, T=1, M="inf", f="-Sum(a[j], j)"))
    with pytest.raises(mfcp.ProblemError, match="no lower bound"):
        mfcp.plan(model)
