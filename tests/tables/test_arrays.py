"""Lists, matrices and long tables reach the members that their labels name."""

import numpy as np
import pandas as pd
import pytest

from mfcp_compiler.definition import Problem
from mfcp_compiler.errors import ProblemError

TOWNS = ["North", "South", "East"]
MATRIX = [[1.5, 2, 3], [4, 5, 6], [7, 8, 9]]


@pytest.fixture
def read(tmp_path):
    def read(text, states, use, **keys):
        (path := tmp_path / "c.csv").write_bytes(text.encode())
        parameters = {"c": {"file": path, **keys}}
        problem = Problem(states=states, T=1, M=1, f=f"Sum({use}, k)", parameters=parameters)
        return problem.form.parameters["c"].tolist()

    return read


def as_windows_saves_it(text):
    return "\ufeff" + text.replace("\n", "\r\n")


@pytest.mark.parametrize("saved", [str, as_windows_saves_it])
@pytest.mark.parametrize(
    ("states", "text"),
    [
        (TOWNS, "region,price\nEAST,30\n north ,10.5\nSOUTH,20\n"),
        (TOWNS, "code,name,price\nE,East,30\nN,North,10.5\nS,South,20\n"),
        (TOWNS, "name,code,price\nEast,E,30\nNorth,N,10.5\nSouth,S,20\n"),
        (TOWNS, "id,name,price\n7,East,30\n3,North,10.5\n5,South,20\n"),
        (TOWNS, "price,name\n30,East\n10.5,North\n20,South\n"),
        (TOWNS, ",name,price\n0,East,30\n1,North,10.5\n2,South,20\n"),
        (TOWNS, "East,North,South\n30,10.5,20\n"),
        (TOWNS, "Prices;;\nYear;2024;\n;;\nname;price\nEast;30\nNorth;10,5\nSouth;20\nTotal;60,5"),
        (TOWNS, "sep=;\nname;2021\nEast;30\nNorth;10,5\nSouth;20\n\nSource: us, 2021\n"),
        (TOWNS, ",,\n,name,price\n,East,30\n,North,10.5\n,South,20\n"),
        (TOWNS, "East\t30\nNorth\t10.5\nSouth\t20\n"),
        (TOWNS, ",0\nEast,30\nNorth,10.5\nSouth,20\n"),
        (["NA", "EU", "AS"], "EU,NA,AS\n20,10.5,30\n"),
        (["NA", "EU", "AS"], "region,x\nEU,20\nNA,10.5\nAS,30\n"),
        (TOWNS, "m[East],m[North],m[South]\n30,10.5,20\n"),
        (3, "m[2],m[0],m[1]\n30,10.5,20\n"),
        (3, "state,price\n2,30\n0,10.5\n1,20\n"),
        (3, "3;30\n1;10,5\n2;20\n"),
        (3, "2,0,1\n30,10.5,20\n"),
        (3, "0.000000e+00,10.5\n1.000000e+00,20\n2.000000e+00,30\n"),
        (3, "age,n\n0,10.5\n1,20\n2+,30\n"),
        (3, "10.5,20,30\n"),
        (3, "10.5\n20\n30\n"),
        (3, "10.5,\n20,\n30,\n"),
        (3, "unit price\n10,5\n20\n30\n"),
        (3, "10,5;20;30"),
    ],
)
def test_a_list(read, states, text, saved):
    assert read(saved(text), states, "c[k]") == [10.5, 20, 30]


@pytest.mark.parametrize("saved", [str, as_windows_saves_it])
@pytest.mark.parametrize(
    ("states", "text"),
    [
        (3, "1.5,2,3\n4,5,6\n7,8,9\n"),
        (3, "1,5;2;3\n4;5;6\n7;8;9\n"),
        (3, "  1.5   2  3\n  4  5  6\n 7 8 9\n"),
        (3, "Year, 2024,\nrow,p,q,r,Total\nx,1.5,2,3,0\ny,4,5,6,0\nz,7,8,9,0\nTotal,1,1,1,0\n"),
        (3, ",z,x,y\nx,3,1.5,2\ny,6,4,5\nz,9,7,8\n"),
        (3, ",1,2,0\n2,8,9,7\n0,2,3,1.5\n1,5,6,4\n"),
        (3, "state,1,2,0\n2,8,9,7\n0,2,3,1.5\n1,5,6,4\n"),
        (3, "2,0,1\n9,7,8\n3,1.5,2\n6,4,5\n"),
        (3, "age,0,1,2+\n0,1.5,2,3\n1,4,5,6\n2+,7,8,9\n"),
        (3, "0,1,2+\n1.5,2,3\n4,5,6\n7,8,9\n"),
        (3, '"V1","V2","V3"\n"1",1.5,2,3\n"2",4,5,6\n"3",7,8,9\n'),
        (3, "p,q,r,note\n1.5,2,3,fine\n4,5,6,\n7,8,9,\n"),
        (TOWNS, ",south,east,north\nEAST,8,9,7\nNORTH,2,3,1.5\nSOUTH,5,6,4\n"),
        (TOWNS, "East,North,South\n9,7,8\n3,1.5,2\n6,4,5\n"),
        (["0-4", "5-14", "65+"], ",X65.,X0.4,X5.14\n5-14,6,4,5\n0-4,3,1.5,2\n65+,9,7,8\n"),
        (["0", "1", "x"], '"x","0","1"\n"x",9,7,8\n"0",3,1.5,2\n"1",6,4,5\n'),
        (TOWNS, "East,9,7,8\nNorth,3,1.5,2\nSouth,6,4,5\n"),
        (TOWNS, "id,name,East,North,South\nE,East,9,7,8\nN,North,3,1.5,2\nS,South,6,4,5\n"),
    ],
)
def test_a_matrix(read, states, text, saved):
    assert read(saved(text), states, "c[i, k]") == MATRIX


@pytest.mark.parametrize(
    ("states", "text", "keys"),
    [
        (TOWNS, "from,to,value\nEast,north,7\nNorth,South,2\nNorth,North,1.5\n", {}),
        (TOWNS, "to;from;value\nNorth;East;7\nSouth;North;2\nNorth;North;1,5\n", {}),
        (TOWNS, "East,North,7\nNorth,South,2\nNorth,North,1.5\n", {}),
        (3, "from,to,value\n2,0,7\n0,1,2\n0,0,1.5\n", {}),
        (3, "O,D,trips\n3,1,7\n1,2,2\n1,1,1.5\n", {}),
        (3, "to_zone,from_zone,x\n0,2,7\n1,0,2\n0,0,1.5\n", {}),
        (3, "value,from,to\n7,2,0\n2,0,1\n1.5,0,0\n", {}),
        (3, ",i,j,x\n0,3,1,7\n1,1,2,2\n2,1,1,1.5\n", {}),
        (3, "a,b,x\n2,0,7\n0,1,2\n0,0,1.5\n1,1,0\n2,2,0\n", {}),
        (3, "b,x,a,y\n0,7,2,1\n1,2,0,1\n0,1.5,0,1\n", {"from": "a", "to": "b", "column": "X"}),
    ],
)
def test_a_long_table(read, states, text, keys):
    assert read(text, states, "c[i, k]", **keys) == [[1.5, 2, 0], [0, 0, 0], [7, 0, 0]]


def test_one_column_of_a_wider_file(read):
    text = "town,staff,Beds\nEast,3,30\nNorth,NA,10\nSouth,1,20\n"
    assert read(text, TOWNS, "c[k]", column="beds") == [10, 20, 30]


@pytest.mark.parametrize("text", [",zone,c\n1,3,30\n2,1,10\n3,2,20\n", "3,1,2\n30,10,20\n"])
def test_members_that_are_called_by_numbers(tmp_path, text):
    (path := tmp_path / "c.csv").write_text(text)
    keys = {"index": {"k": [1, 2, 3]}, "parameters": {"c": {"file": path}}}
    problem = Problem(states=2, T=1, M=1, f="Sum(c[k], k)", **keys)
    assert problem.form.parameters["c"].tolist() == [10, 20, 30]


def test_numbers_that_may_count_from_0_or_from_1_are_refused(read):
    with pytest.raises(ProblemError, match="from 0 or from 1"):
        read("from,to,x\n1,2,5\n2,1,6\n", 3, "c[i, k]")


def test_columns_that_are_picked_by_number_keep_their_order(read):
    assert read("town,x,y\nB,3,4\nA,1,2\n", ["A", "B"], "c[k, 1]") == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "use", "message"),
    [
        ("North,1\nWest,2\nEast,3\n", "c[k]", ":2: the label 'West' is not among the states"),
        ("North,1\nEast,3\n", "c[k]", "the labels leave out 'South'"),
        ("North,1\nEast,2\nnorth,3\nSouth,4\n", "c[k]", ":3: the label 'north' is given twice"),
        ("id,x\n2,1\n0,2\n1,3\n", "c[k]", ":3: the label 0 follows 2"),
        ("n,x,y\nNorth,1,2\nSouth,1,2\nEast,1,2\n", "c[k]", ":1: .*'x', 'y'. Choose with column"),
        ("1,5\n2,25\n3,5\n", "c[k]", ":1: .*decimal commas"),
        ("North;1.200\nSouth;950\nEast;3\n", "c[k]", ":1: .*'1.200' may be a decimal"),
        ("1.200\n950\n3\n", "c[k]", ":1: .*'1.200' may be a decimal"),
        ("c\nn/a\n1\n2\n", "c[k]", ":2: .*a number is missing"),
        (
            "c\n1\n2\n",
            "c[k]",
            ":2: from here to line 3 the values number 2, but the states 3",
        ),
        ('"",x,y,z\nx,NA,NA,NA\ny,1,2,3\nz,1,2,3\n', "c[i, k]", ":2: .*a number is missing"),
        ("1,2x,3\n4,5,6\n7,8,9\n", "c[i, k]", ":1: in column 2, '2x' is not a number"),
        ("1,2,3\n4,5\n7,8,9\n", "c[i, k]", ":2: in column 3, a number is missing"),
        ("North,South,West\n1,2,3\n4,5,6\n7,8,9\n", "c[i, k]", ":1: the label 'West'"),
        ("from,to,x\nNorth,East,1\nnorth,east,2\n", "c[i, k]", ":3: .* on line 2 already"),
        ("from,to,x\nNorth,East,1\nNorth,Esat,2\n", "c[i, k]", ":3: .*Did you mean 'East'"),
        ('"two\nlines",x\nNorth,1\nWest,2\n', "c[k]", ":4: the label 'West'"),
        ("from,to,x\nNorth,East,NA\nEast,South,2\n", "c[i, k]", ":2: .*a number is missing"),
        ("North,East,<5\nEast,South,2\nEast,North,2\n", "c[i, k]", ":1: .*'<5' is not a number"),
        ("n,x\nNorth,1*\nEast,2\nSouth,3\n", "c[k]", ":2: .*'1.' is not a number"),
        ("left,right\n", "c[k]", ":1: there is no row of plain numbers"),
    ],
)
def test_a_fault_is_refused_with_its_file_and_line(read, text, use, message):
    with pytest.raises(ProblemError, match=r"c\.csv.*" + message):
        read(text, TOWNS, use)


def test_with_no_names_later_files_follow_the_labels_of_the_first():
    one, other = pd.Series({"x": 1, "y": 2}), pd.Series({"y": 4, "x": 3})
    parameters = {"b": one, "c": other, "e": pd.DataFrame([[8, 7], [6, 5]], columns=["y", "x"])}
    problem = Problem(states=2, T=1, M=1, f="b[i] * c[i] * e[i, i]", parameters=parameters)
    assert problem.form.parameters["e"].tolist() == [[5, 6], [7, 8]]
    assert problem.form.parameters["c"].tolist() == [3, 4]


def test_labels_that_match_no_name_are_reported():
    parameters = {"c": pd.Series({"x": 1, "y": 2})}
    problem = Problem(states=["A", "B"], T=1, M=1, f="c[i]", parameters=parameters)
    assert "(x, y) is among the states" in problem.warnings[0]


def test_pandas_is_read_by_its_labels():
    frame = pd.DataFrame(MATRIX, TOWNS, TOWNS).iloc[[2, 0, 1], [1, 2, 0]]
    law = pd.Series({"east": 0.5, "North": 0.2, "South": 0.3})
    parameters = {"c": frame, "b": frame["North"], "e": frame.stack()}
    f = "Sum(c[i, k] * e[i, k], k) + b[i]"
    form = Problem(states=TOWNS, T=1, M=1, f=f, initial=law, parameters=parameters).form
    np.testing.assert_array_equal([form.parameters["c"], form.parameters["e"]], [MATRIX] * 2)
    assert (form.parameters["b"].tolist(), form.initial.tolist()) == ([1.5, 4, 7], [0.2, 0.3, 0.5])
