"""Whatever is typed, the result is a problem that can be evaluated, or a ProblemError."""

import contextlib
import copy

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mfcp_compiler.definition import Problem, load
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem import bundled
from mfcp_compiler.problem.evaluate import evaluate
from mfcp_compiler.problem.reader import FUNCTIONS

NUMBERS = ["0", "1", "2", "-1", "0.5", "1e300", "1e-300", "999", "pi", "inf", "True", "False"]
LEAVES = [*NUMBERS, *"tTMdijkcxS", "m[i]", "a[j]", "c[j]"]
SIGNS = [*"+-*/^%<&|,", "**", "<=", "==", "!=", "and", "or"]
SEEDED = settings(max_examples=400, derandomize=True, database=None, deadline=None)
BUNDLED = [load(name).keys for name in bundled()]


def compound(part):
    return st.one_of(
        st.builds("({} {} {})".format, part, st.sampled_from(SIGNS), part),
        st.builds("{}({})".format, st.sampled_from([*FUNCTIONS, "-", "not "]), part),
        st.builds("{}({}, {})".format, st.sampled_from(["Max", "Min", "Mod", "Eq"]), part, part),
        st.builds("Sum({}, {})".format, part, st.sampled_from("jjki")),
        st.builds("Sum({}, (k, {}, {}))".format, part, part, part),
        st.builds("Piecewise(({}, {} < {}), ({}, True))".format, part, part, part, part),
        st.builds("{}[{}]".format, st.sampled_from("mca"), part),
    )


formulas = st.recursive(st.sampled_from(LEAVES), compound, max_leaves=8)
soup = st.lists(st.sampled_from([*LEAVES, *SIGNS, *FUNCTIONS, *"()[]'\n "]), max_size=8).map(
    "".join
)
texts = formulas | soup | st.text(max_size=12)
values = st.recursive(
    texts | st.integers(-2, 5) | st.floats() | st.booleans() | st.dates(),
    lambda part: st.lists(part, max_size=3) | st.dictionaries(texts, part, max_size=2),
    max_leaves=4,
)


@SEEDED
@given(texts)
def test_any_formula(f):
    parameters = {"c": [1, 0, 2], "x": 0.5}
    with contextlib.suppress(ProblemError):
        form = Problem(states=["S", "I", "R"], T=1, M=2, f=f, parameters=parameters).form
        for cost in form.running:
            point = {"t": 0.5, "m": np.ones(3) / 3, "controls": {"a": np.ones(6)}}
            assert evaluate(form, cost.formula, cost.members, **point).shape == (3,)


@SEEDED
@given(st.sampled_from(BUNDLED), values, st.data())
def test_any_value_or_key_in_a_real_problem(keys, value, data):
    keys = table = copy.deepcopy(keys)
    key = data.draw(st.sampled_from([*keys, "edges", "rates", "domain", "controls", "initial"]))
    while isinstance(table.get(key), dict) and data.draw(st.booleans()):
        table = table[key]
        key = data.draw(st.sampled_from([*table]) | texts)
    table[key] = value
    with contextlib.suppress(ProblemError):
        assert np.isclose(Problem(**keys).form.initial.sum(), 1)
