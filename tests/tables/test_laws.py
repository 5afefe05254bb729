import numpy as np
import pytest

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.tables import checked_laws, checked_points, parse_law

SIR = ["S", "I", "R"]


@pytest.mark.parametrize(
    "text",
    ["0.4,0.6,0", "[.4, .6, 0]", "0.4 0.6 0", "0,4; 0,6; 0", "2/5,3/5,0", "I=0.6, m[S]=40%"],
)
def test_spellings_of_a_law(text):
    assert parse_law(text, SIR).tolist() == [0.4, 0.6, 0]


def test_a_law_names_members_of_families():
    assert parse_law("X[0, 1]=1", ["X[0,0]", "X[0,1]"]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "law", [[0.33, 0.33, 0.33], [0.333, 0.0667, 0.6], np.float32([0.1, 0.2, 0.7])]
)
def test_typed_rounding_is_normalised(law):
    np.testing.assert_allclose(checked_laws(law, SIR), law / np.sum(law, dtype=float), rtol=1e-7)
    assert abs(checked_laws(law, SIR).sum() - 1) < 1e-15


@pytest.mark.parametrize(
    ("law", "message"),
    [
        ("0.3,0.3,0.3", "sum to 0.9"),
        ("S=0.99,I=0.001", "sum to 0.991"),
        ("0.5,0.49,0", "sum to 0.99"),
        ("40,40,20", "sum to 100"),
        ("1.1,-0.1,0", r"m\[I\] = -0.1"),
        ("0.5,0.5", "each of the 3 states"),
        ("Ss=1", "Did you mean 'S'"),
        ("S=0.5,S=0.5", "every mass once"),
        ("S=0,5,I=0,5", "decimals with a point"),
        ("1/0,0,0", "division by zero"),
        ([np.nan, 0, 1], "finite"),
        ([[1, 0, 0], [1, 1, 0]], "point 1: the masses sum to 2"),
        (None, "each of the 3 states"),
    ],
)
def test_what_is_no_law_is_refused(law, message):
    with pytest.raises(ProblemError, match=message):
        checked_laws(law, SIR)


@pytest.mark.parametrize(
    ("t", "m", "batch"),
    [(0, [1, 0, 0], ()), ([0, 1], [1, 0, 0], (2,)), (0, np.eye(3), (3,)), ([0], [[1, 0, 0]], (1,))],
)
def test_one_point_or_a_batch(t, m, batch):
    t, m = checked_points(t, m, SIR, 1)
    assert (t.shape, m.shape) == (batch, (*batch, 3))


@pytest.mark.parametrize("t", [-0.01, 1.01, np.nan, [0, 1], "soon"])
def test_a_wrong_time_is_refused(t):
    with pytest.raises(ProblemError, match=r"\bt "):
        checked_points(t, np.eye(3), SIR, 1)
