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
    key = data.draw(
        st.sampled_from([*keys, "edges", "rates", "domain", "controls", "initial", "constraints"])
    )
    while isinstance(table.get(key), dict) and data.draw(st.booleans()):
        table = table[key]
        key = data.draw(st.sampled_from([*table]) | texts)
    table[key] = value
    with contextlib.suppress(ProblemError):
        form = Problem(**keys).form
        assert form.is_open or np.isclose(form.initial.sum(), 1)


sides = formulas | st.builds("{}({})".format, st.sampled_from(["integral", "final"]), formulas)


@SEEDED
@given(
    st.sampled_from(["c", "c[i]", "c[i, j]", "c[k]", "c[j]"]) | texts,
    st.builds("{} {} {}".format, sides, st.sampled_from(["<=", ">=", "==", "<", "*"]), sides),
    st.sampled_from([1, np.inf]),
)
def test_any_constraint(key, text, horizon):
    keys = {"states": ["S", "I", "R"], "M": 2, "parameters": {"c": [1, 0, 2], "x": 0.5}}
    with contextlib.suppress(ProblemError):
        form = Problem(**keys, T=horizon, discount=1, constraints={key: text}).form
        for x in form.constraints:
            point = {"t": 0.5, "m": np.ones(3) / 3, "controls": {"a": np.ones(6)}}
            assert evaluate(form, x.excess, x.members, **point).shape == (len(x.member_names),)


ends = st.sampled_from(["", " ", "A", "B[k]", "B[k + 1]", "B[5]", "total", "->", "2"])


@SEEDED
@given(st.builds("{}->{}".format, ends, ends), st.sampled_from(["rates", "f", "g"]))
def test_any_edge_with_the_outside(edge, table):
    keys = {"states": ["A", "B[k]"], "T": 1, "index": {"k": 2}, "rates": {"A ->": 1}}
    with contextlib.suppress(ProblemError):
        assert Problem(**keys | {table: keys.get(table, {}) | {edge: 1}}).form.is_open
