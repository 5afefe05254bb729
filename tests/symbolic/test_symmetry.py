"""Which states are proved alike, against what swapping them does to H and G."""

import itertools

import jax
import numpy as np
import pytest

import mfcp_compiler as mfcp

MOVING = "Sum(a[j]**2 / 2, j)"


def compiled(**keys):
    usual = {"states": 6, "T": 1, "M": 2, "f": f"{MOVING} + m[i]", "g": "m[i]"}
    return mfcp.compile(mfcp.Problem(**usual | keys))


def groups(model):
    classes = np.array(model.classes or range(model.size))
    return sorted(np.flatnonzero(classes == k).tolist() for k in set(classes))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [[0, 1, 2, 3, 4, 5]]),
        ({"g": "m[i] + Mod(i, 2)"}, [[0, 2, 4], [1, 3, 5]]),
        ({"g": "Max(m[3] - 0.95, 0)"}, [[0, 1, 2, 4, 5], [3]]),
        ({"g": "(i == 2) * (m[i] > 0.999)"}, [[0, 1, 3, 4, 5], [2]]),
        ({"f": f"{MOVING} + (i == 1) * (Abs(t - 0.5) < 1e-4)"}, [[0, 2, 3, 4, 5], [1]]),
        ({"g": "(i == 0) * m[1] * m[2]"}, [[0], [1], [2], [3, 4, 5]]),
        ({"edges": "(i < 2) != (j < 2)"}, [[0, 1], [2, 3, 4, 5]]),
        ({"rates": "a[j] + (i == 0) * (j == 1)"}, [[0], [1], [2, 3, 4, 5]]),
        ({"edges": "Mod(i - j, d) == 1 or Mod(j - i, d) == 1"}, [[k] for k in range(6)]),
        ({"g": "m[Mod(i + 1, d)]"}, [[k] for k in range(6)]),
        ({"g": "Sum(m[k], (k, 0, i))"}, [[k] for k in range(6)]),
    ],
    ids=str,
)
def test_states_share_a_class_only_if_swapping_them_changes_nothing(keys, expected):
    model, rng = compiled(**keys), np.random.default_rng(0)
    assert groups(model) == expected
    m, p = rng.dirichlet(np.ones(6)), rng.normal(size=6)
    both = jax.jit(lambda m, p: (model.hamiltonian(0.5, m, p), model.terminal_cost(m)))
    for one, other in (pair for group in expected for pair in itertools.pairwise(group)):
        order = np.arange(6)
        order[[one, other]] = other, one
        np.testing.assert_allclose(both(m[order], p[order]), both(m, p), rtol=1e-12)


def test_the_values_of_a_table_decide():
    residues = [list(range(k, 21, 7)) for k in range(7)]
    assert groups(mfcp.compile(mfcp.load("weighted", states=21))) == residues
    for difference in (1e-13, 1e-3):
        c = np.ones((6, 6))
        c[4, 5] += difference
        found = groups(compiled(f="Sum(c[i, j] * a[j]**2, j)", parameters={"c": c}))
        assert found[-2:] == [[4], [5]]
    assert found[0] == [0, 1, 2, 3]
