"""Constraints, open populations and no horizon, as a file states them."""

import numpy as np
import pytest

from mfcp_compiler.definition import Problem, load
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.presentation import as_text
from mfcp_compiler.problem.evaluate import evaluate

GROUPS = load("vaccine_priority").keys
SIR = load("flatten").keys
LINE = {"states": 3, "T": 1, "M": 2, "f": "Sum(a[j]**2, j)", "edges": "Abs(i - j) == 1"}


def stated(keys, **constraints):
    return Problem(**keys | {"constraints": constraints}).form.constraints


@pytest.mark.parametrize(
    ("formula", "kind", "sign", "left", "bound"),
    [
        ("m[I] <= cap", "cap", "<=", 0.2, 0.1),
        ("cap ≥ m[I]", "cap", "<=", 0.2, 0.1),
        ("0.1 * m[I] <= u", "resource", ">=", 0.4, 0.02),
        ("integral(u) == 3", "budget", "==", 0.4, 3),
        ("5 >= (2 * integral(u) + integral(m[I])) / T + 1", "budget", "<=", 0.01, 4),
        ("final(m[R]) <= 2 * final(m[S] * t)", "target", "<=", 0.3, 100),
    ],
)
def test_a_constraint_is_read_as_its_kind_and_two_sides(formula, kind, sign, left, bound):
    form = Problem(**SIR | {"constraints": {"c": formula}}).form
    (constraint,) = form.constraints
    point = {"t": 1.0, "m": np.array([0.5, 0.2, 0.3]), "controls": {"u": [0.4]}}
    sides = [evaluate(form, x, **point)[0] for x in (constraint.left, constraint.bound)]
    assert (constraint.kind, constraint.sign, sides) == (kind, sign, pytest.approx([left, bound]))


def test_a_family_labels_its_members_and_a_chain_is_two_constraints():
    (road,) = stated(LINE, **{"road[i, j]": "a[j] * m[i] <= 0.1"})
    assert road.member_names == ("road[0->1]", "road[1->0]", "road[1->2]", "road[2->1]")
    assert [x.sign for x in stated(SIR, band="0 <= m[I] <= 0.1")] == [">=", "<="]
    (total,) = stated(GROUPS, all_doses="Sum(integral(v[k]), k) <= 2")
    assert str(total.left) == "Sum(v[k], (k, 0, 8))"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (SIR | {"constraints": {"beds": "m[I] <= 0.001"}}, "`initial` already breaks .*'beds'"),
        (GROUPS | {"constraints": {"c[k]": "m[I[k]] <= 3.2e-4"}}, r"breaks the constraint 'c\[2"),
        (SIR | {"constraints": {"idle": "cap <= t"}}, "'idle' holds no control and no mass"),
        (SIR | {"constraints": {"c": "m[I] < cap"}}, "'c' must be one comparison"),
        (SIR | {"constraints": {"c": "m[I]"}}, "'c' must be one comparison"),
        (SIR | {"constraints": {"c": "integral(u)**2 <= 1"}}, "can only be added up"),
        (SIR | {"constraints": {"c": "integral(u) <= m[I]"}}, "outside integral.* on m"),
        (SIR | {"constraints": {"c": "final(u) <= 1"}}, "final.* cannot depend on the control"),
        (SIR | {"constraints": {"c": "integral(u) <= final(m[I])"}}, "not both"),
        (SIR | {"f": {"all": "integral(u)"}}, r"belongs in \[constraints\]"),
        (LINE | {"constraints": {"c": "m[i] <= 1"}}, "Put it in the key"),
        (LINE | {"edges": ["0 ->"]}, "needs a .rates. table"),
        (SIR | {"T": np.inf}, "T = inf needs a discount"),
        (SIR | {"T": np.inf, "discount": 1, "f": {"I": "t"}}, "no formula can depend on t"),
        (SIR | {"T": np.inf, "discount": 1, "g": {"I": 1}}, "no terminal cost"),
        (
            SIR | {"T": np.inf, "discount": 1, "constraints": {"c": "final(m[I]) <= 1"}},
            "nothing is final",
        ),
    ],
)
def test_bad_input_is_named(keys, message):
    with pytest.raises(ProblemError, match=message):
        Problem(**keys)


def test_total_is_paid_once_and_all_by_every_head():
    keys = {"states": ["A", "B"], "T": 1, "initial": [30, 10], "f": {"all": 2, "total": 5}}
    form = Problem(**keys, rates={"-> A": 1, "A -> B": 1}).form
    assert form.initial.tolist() == [30, 10]
    assert [evaluate(form, x.formula, m=form.initial)[0] for x in form.running] == [80, 5]


def test_a_state_called_total_keeps_its_meaning():
    form = Problem(states=["A", "total"], T=1, rates={"A -> total": 1}, f={"total": 5}).form
    assert str(form.running[0].state) == "m[total]"


def test_the_statement_shows_what_was_understood():
    assert "Integral(u, s = t..T) <= allowed" in as_text(load("lockdown_budget"))
    assert "Q[outside, Sv]" in as_text(load("dengue"))
    assert "0.02*V + H(m, grad V) = 0" in as_text(load("endemic"))
