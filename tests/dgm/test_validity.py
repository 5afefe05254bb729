from dataclasses import replace

import jax
import numpy as np
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler.dgm.scales import survey
from mfcp_compiler.dgm.validity import Inspector
from mfcp_compiler.model.state_space import KINDS


def scales_of(model):
    return survey(Inspector(model))[0]


def indexed(f, **keys):
    return mfcp.compile(mfcp.Problem(**{"states": 3, "T": 1, "M": 2, "f": f} | keys))


@pytest.mark.parametrize("f", ["log(m[i])", "m[i] * log(m[i])", "Sum(a[j]**2 / m[j], j)"])
def test_a_cost_with_a_limit_on_the_faces_is_valid(f):
    assert np.isfinite(scales_of(indexed(f, g="m[i]")).fastest)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"f": "-log(m[0])"}, r"running cost has no finite value at t = .*0=0,"),
        ({"f": "sqrt(m[i] - 0.2)"}, "running cost has no finite value at t = "),
        ({"f": 0, "g": "1 / m[i]**2"}, "terminal cost has no finite value at t = "),
        ({"f": 0, "rates": "a[j] + m[j] - 0.5"}, r"rate \d -> \d is -0.5 at t = "),
    ],
)
def test_an_invalid_problem_is_refused_with_the_point(keys, message):
    with pytest.raises(mfcp.ProblemError, match=message):
        scales_of(indexed(**keys))


@pytest.mark.parametrize("kind", KINDS)
def test_starts_keep_to_the_domain_and_to_conserved_masses(kind):
    model = mfcp.compile(mfcp.load("age_groups"))
    model = replace(model, domain=lambda m: m[4:8].sum() < 0.05)
    m = model.state_space.draw(np.random.default_rng(0), 200, kind)
    assert np.allclose(m.reshape(200, 4, 4).sum(axis=1), [0.27, 0.33, 0.27, 0.13])
    assert m.min() >= 0
    assert jax.vmap(model.domain)(m).all()
