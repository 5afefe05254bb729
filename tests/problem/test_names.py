"""Members with names, and states and edges from files."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler.compiler import restore, store
from mfcp_compiler.presentation import as_text
from mfcp_compiler.tables import checked_laws

LINKS = Path(__file__).parent / "sioux_links.csv"
AGES = """
states = ["S[k]", "I[k]"]
T = 4
index = { k = ["young", "65+"], l = "k" }
controls = { "v[k]" = [0, 1] }
rates = { "S[k] -> I[k]" = "(1 - v[k]) * Sum(m[I[l]], l)", 'I["65+"] -> S[65+]' = "c" }
initial = { "S[young]" = 0.6, 'S["65+"]' = 0.3, "I[young]" = 0.1 }
[f]
"S[k]" = "v[k]**2 + (k == young) * harm['65+']"
"I[k]" = 'harm[k] * (k != "65+") + m[S["65+"]] + v[young]**2'
[parameters]
harm = [1, 4]
c = { t = [2021-05-03, 2021-05-05], values = [1, 2], interp = "linear" }
"""


def linked(tmp_path, text, f="Sum(a[j]**2, j)", ends=(), **keys):
    (path := tmp_path / "links.csv").write_bytes(text.encode())
    return mfcp.Problem(T=1, M=9, f=f, edges={"file": path, **dict(ends)}, **keys)


def test_names_mean_what_their_positions_do():
    numbered = AGES.replace('["young", "65+"]', "2").replace("young", "0")
    for spelling in ('"65+"', "'65+'", "65+"):
        numbered = numbered.replace(spelling, "1")
    one, other = (mfcp.Problem.from_toml(text).form for text in (AGES, numbered))
    assert [x.formula for x in one.running] == [x.formula for x in other.running]
    assert [(x.source, x.target) for x in one.edges] == [(x.source, x.target) for x in other.edges]
    assert one.initial.tolist() == [0.6, 0.3, 0.1, 0]


def test_names_and_dates_are_stored_and_come_back_in_frames():
    model = restore(*store(mfcp.compile(mfcp.Problem.from_toml(AGES))))
    assert "I[65+], S[65+]" in as_text(model) and 'k == "young"' in as_text(model)
    flow = mfcp.simulate(model, model.idle, initial='S["65+"]=0.5,i[young]=0.5')
    frame = flow.to_frame()
    states = ["m[S[young]]", "m[S[65+]]", "m[I[young]]", "m[I[65+]]"]
    assert list(frame) == ["t", "date", *states, "v[young]", "v[65+]"]
    assert frame.loc[0, states].tolist() == [0, 0.5, 0.5, 0]
    assert frame["date"].iloc[-1] == pd.Timestamp("2021-05-07")
    np.testing.assert_allclose(checked_laws(frame.iloc[:, ::-1], model.states), flow.laws)
    agents = mfcp.simulate(model, model.idle, agents=10, replicas=2)
    assert pickle.loads(pickle.dumps(agents)).to_frame().loc[0, "m[S[65+]]"] == 0.3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("v[young]", 'v["Young"]', "Did you mean 'young'"),
        ("v[young]**2", "young", "young is the name of a member"),
        ("harm = [1, 4]", "harm = [1, 4]\nyoung = 1", "has another meaning too"),
        ('"65+"], l', '"young"], l', "'young' is given twice"),
        ('l = "k"', 'l = "k", n = ["65+", "x"]', "in different places"),
    ],
)
def test_a_doubtful_name_is_refused(old, new, message):
    with pytest.raises(mfcp.ProblemError, match=message):
        mfcp.Problem.from_toml(AGES.replace(old, new))


@pytest.mark.parametrize(
    "text",
    [
        "Old Town\na\nT\n",
        "town\r\nOld Town\r\na\r\nT\r\n",
        "Old Town,a,T\n",
        "town name\nOld Town\na\nT\n",
        "id;name;beds\n1;Old Town;1,5\n2;a;2\n3;T;3\nTotal;;6,5\n",
        ",Old Town,a,T\nOld Town,1,2,3\na,1,2,3\nT,1,2,3\n",
        "Old Town,a,T\n1,2,3\n1,2,3\n4,5,6\n",
    ],
)
def test_states_take_a_files_labels(tmp_path, text):
    (path := tmp_path / "towns.csv").write_bytes(text.encode())
    keys = {"T": 2, "M": 1, "g": 'T * (i == "T") + m["a"]', "initial": {"Old Town": 1}}
    form = mfcp.Problem(states={"file": path}, **keys).form
    assert form.states == ("Old Town", "a", "T")
    assert (
        form.terminal[0].formula
        == mfcp.Problem(states=3, T=2, M=1, g="T * (i == 2) + m[1]").form.terminal[0].formula
    )


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ("from,to\nB,A\nA,C\n", {}),
        ("B,A\nA,C\n", {}),
        ("B A\nA C\n", {}),
        ("\ufeffRoads;;\r\nu;v;km\r\nB;A;1,5\r\na;C;2\r\nC;C;0\r\n", {}),
        (",source,target,note\n0,B,A,x\n1,A,C,\n", {}),
        ("from,to,km\nB,A,\nA,C,2\nTotal,,2\n", {}),
        ("from,to\nB,A\nA,C\n\nSource: us, 2021\n", {}),
        ("link_id,u,v,km\n1,B,A,1\n2,A,C,2\n", {}),
        ("km,to,from\n1,A,B\n2,C,A\n", {}),
        ("km,head,tail\n1,A,B\n2,C,A\n", {"from": "tail", "to": "head"}),
    ],
)
def test_states_are_the_ends_as_they_first_appear(tmp_path, text, ends):
    form = linked(tmp_path, text, ends=ends).form
    assert (form.states, form.graph.rows.tolist()) == (("B", "A", "C"), [[0, 1], [1, 2]])


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("from,to\nA,B\nB,A\nA,B\n", {}, ":4: A, B was given on line 2"),
        ("from,to\nA,B\nB,X\n", {"states": ["A", "B"]}, ":3: the label 'X' is not among"),
        ("from,to,x\nA,B,1\nB,,2\n", {}, ":3: a label is missing"),
        ("from,to,x\nA,B,1\nB,A,\n", {"f": "Sum(x[i, j], j)"}, ":3: .*a number is missing"),
        ("from,to\n1,2\n2,NA\n", {}, ":3: a label is missing"),
        ("from,to\nA,B\nB,A\nB,C\n\nSurvey, 2021\n", {}, ":6: this may be a link or a note"),
        ("u,v\nA,B\nB,A\n", {}, ":1: this may be a header or a link"),
    ],
)
def test_a_faulty_link_is_refused(tmp_path, text, keys, message):
    with pytest.raises(mfcp.ProblemError, match=r"links\.csv" + message):
        linked(tmp_path, text, **keys)


@pytest.mark.parametrize("d", [3, 12], ids=["dense", "sparse"])
def test_a_column_of_links_is_the_matrix_that_is_0_off_the_edges(tmp_path, d):
    rng = np.random.default_rng(d)
    pairs = [(k, (k + 1) % d) for k in range(d)] + [(1, 0)]
    matrix = np.zeros((d, d))
    matrix[tuple(np.transpose(pairs))] = rng.uniform(1, 2, len(pairs))
    text = "from,to,x km,unused\n" + "".join(f"{a},{b},{matrix[a, b]:.17g},\n" for a, b in pairs)
    f = "Sum((x_km[i, j] + x_km[j, i]) * a[j]**2, j) + Sum(x_km[k, i] * m[k], k) + x_km[1, 0]"
    written = {"edges": "x_km[i, j] > 0", "parameters": {"x_km": matrix}}
    problems = linked(tmp_path, text, f), mfcp.Problem(states=d, T=1, M=9, f=f, **written)
    point = 0.5, rng.dirichlet(np.ones(d)), rng.normal(size=d)
    one, other = (float(mfcp.compile(problem).hamiltonian(*point)) for problem in problems)
    assert one == pytest.approx(other, rel=1e-12)


def test_a_label_that_looks_like_a_comment_is_kept(tmp_path):
    assert len(linked(tmp_path, "from,to,x\nA,#3,1\n#3,B,2\n#B,A,3\n").form.graph) == 2


def test_sioux_from_its_list_of_links():
    keys = dict(mfcp.load("sioux").keys)
    del keys["states"]
    keys |= {"edges": {"file": LINKS}, "g": '10 * (i != "10")'}
    keys["f"] = keys["f"].replace("minutes", "free_flow_time")
    problem = mfcp.Problem(**keys | {"parameters": {"trips": keys["parameters"]["trips"]}})
    assert problem.states == tuple(map(str, range(1, 25)))
    assert problem.warnings == (
        'f: 9 is a position, counted from 0, and means "10". Write that, or "9", in quotes.',
    )
    assert "76 links from the column 'init_node'" in as_text(problem)
    rng, models = np.random.default_rng(0), map(mfcp.compile, (problem, mfcp.load("sioux")))
    m, p = rng.dirichlet(np.ones(24)), 9 * rng.normal(size=24)
    one, other = ([x.hamiltonian(1.0, m, p), x.terminal_cost(m)] for x in models)
    np.testing.assert_allclose(one, other, rtol=1e-12)


def test_the_size_of_an_index_may_be_an_entry_of_a_list():
    keys = {"index": {"k": "sizes[1]"}, "parameters": {"sizes": [5, 2]}}
    problem = mfcp.Problem(states=["S[k]", "R"], T=1, rates={"S[k] -> R": 1}, **keys)
    assert problem.states == ("S[0]", "S[1]", "R")
