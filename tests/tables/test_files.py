import csv
import io

import numpy as np
import pytest

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.tables import read_points, read_reference, write_csv

SIR = ["S", "I", "R"]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "data.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        "t,m[S],m[I],m[R],V\n0,0.4,0.4,0.2,-1200.5\n0.5,1,0,0,3\n",
        "\ufefft,S,I,R,V\r\n0,0.4,0.4,0.2,-1200.5\r\n0.5,1,0,0,3",
        "t;S;I;R;V\n0;0,4;0,4;0,2;−1.200,5\n0,5;1;0;0;3\n",
        "sep=;\nt;S;I;R;V\n0;0,4;0,4;0,2;-1 200,5\n0,5;1;0;0;3\n",
        "t\tS\tI\tR\tV\n0\t40%\t40%\t20%\t-1.2005×10^3\n.5\t1\t0\t0\t3\n",
        'Flu, 2024\n\nt,S,I,R,V\n,,,,\n0,0.4,0.4,0.2,"-1,200.5"\n\n0.5,1,0,0,3\nSource: us\n',
        "note, V ,R,m[ I ],s,Time,\nx,-1200.5,0.2,0.4,0.4,0,\n,3,0,0,1,0.5,\n",
        "# t S I R V\n0 0.4 0.4 0.2 -1200.5\n# 1 1 0 0 9\n0.5  1   0   0   3\n",
        "t,S,I,R,V\n0,0.4,0.4,0.2,-1200.5\nt,S,I,R,V\n0.5,1,0,0,3\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    t, m, value = read_reference(saved(text), SIR, 1)
    assert t.tolist() == [0, 0.5]
    assert m.tolist() == [[0.4, 0.4, 0.2], [1, 0, 0]]
    assert value.tolist() == [-1200.5, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,S,I\n0,0.5,0.5\n", r":1: no column is headed m\[R\]"),
        ("t,S,I,R,S\n0,1,0,0,1\n", r":1: it is not clear which column is m\[S\]"),
        ("t,S,I,R\n0,1,0,0\n\n2,1,0,0\n", ":4: t = 2 is outside"),
        ("t,S,I,R\n0,1,0,0\n0,1.1,-0.1,0\n", r":3: m\[I\] = -0.1"),
        ("t,S,I,R\n0,0.5,0.2,0.1\n", ":2: the masses sum to 0.8"),
        ("t,S,I,R\n0,0,4,0,4,0,2\n", ":2: this row has 7 cells.*decimal commas"),
        ("t,S,I,R\n0,1,,0\n", ":2: in column 3, a number is missing"),
        ("t,S,I,R\n#DIV/0!,1,0,0\n0,1,0,0\n", ":2: in column 1, a number is missing .#DIV/0!"),
        ("t;S;I;R\n1,000;1;0;0\n", "may be a decimal or have a thousands mark"),
        ("t;S;I;R\n0,5;0.5;0,5;0\n", "does not use ',' for decimals"),
        ("t,S,I,R\n", "no point below"),
        ("", "is empty"),
        ("t,S,I,R\n0,1,0,0\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_points_file_is_refused_with_its_line(saved, text, message):
    with pytest.raises(ProblemError, match=message):
        read_points(saved(text), SIR, 1)


def test_written_text_stays_text_and_numbers_keep_their_digits():
    out = io.StringIO()
    write_csv(out, {"=cmd": ["+1", "@x", "a,b"], "x": np.array([-0.1, 1 / 3, 2.0])})
    assert list(csv.reader(io.StringIO(out.getvalue()))) == [
        ["'=cmd", "x"],
        ["'+1", "-0.1"],
        ["'@x", repr(1 / 3)],
        ["a,b", "2.0"],
    ]


def test_what_is_written_reads_back(tmp_path):
    states, path = ["=S", "I[0,1]"], tmp_path / "points.csv"
    write_csv(path, {"t": [0.1], "=S": [1 / 3], "m[I[0,1]]": [2 / 3]})
    t, m = read_points(path, states, 1)
    assert (t.tolist(), m.tolist()) == ([0.1], [[1 / 3, 2 / 3]])
