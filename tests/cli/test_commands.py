"""The commands in process: their numbers, their files, and their answers to bad input."""

import csv
import io
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from mfcp_compiler.cli import app
from mfcp_compiler.cli.printing import entries
from mfcp_compiler.runs.folder import FORMAT, claimed

FIXTURE = Path(__file__).parents[1] / "runs" / "stored" / f"format_{FORMAT}_series"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
POSTER = 'states = 2\nT = 1\nM = 20\nf = "Sum(a[j]**2 / 2, j) + 2 * m[i]"\ng = "10 * m[i]"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURE, "run")


def mfcp(line, status=0):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(line, status=0):
    return json.loads(mfcp(f"{line} --json", status).stdout, parse_constant=pytest.fail)


def refusal(line):
    result = mfcp(line, status=2)
    assert result.stdout == ""
    assert result.stderr.count("Error:") == 1
    return result.stderr


def rows(text):
    return [{key: float(x) for key, x in row.items()} for row in csv.DictReader(io.StringIO(text))]


def write_points(name, column, values):
    lines = [
        f"{t},{m[0]},{m[1]},{x}"
        for t, m, x in zip(EXPECTED["t"], EXPECTED["m"], values, strict=True)
    ]
    Path(name).write_text("\n".join([f"t,m[low],high,{column}", *lines]))


def test_new_copies_a_listed_problem_and_keeps_the_users_edits():
    assert "poster" in as_json("list")["problems"]
    mfcp("new poster mine.toml")
    assert as_json("compile mine.toml --set states=5")["states"] == 5
    Path("mine.toml").write_text("edited")
    for line in ("new poster mine.toml", "compile poster --emit mine.toml"):
        assert "--overwrite" in refusal(line)
    assert Path("mine.toml").read_text() == "edited"


def test_new_copies_a_problems_data_and_keeps_the_users_edits_to_them():
    for name in ("one", "two"):
        mfcp(f"new sioux roads/{name}.toml")
    assert as_json("compile roads/two.toml")["states"] == 24
    Path("roads/data/sioux_trips.csv").write_text("edited")
    assert "sioux_trips.csv exists" in refusal("new sioux roads/three.toml")
    assert not Path("roads/three.toml").exists()


def test_compile_names_the_method_and_emits_a_module_that_runs():
    (sup,) = as_json("compile poster --emit poster.py")["sups"]
    assert sup["method"] == "closed"
    assert sup["reason"]
    assert (
        "\\begin{document}" in mfcp("compile poster --set states=3 --emit poster.py --latex").stdout
    )
    assert any(map(callable, runpy.run_path("poster.py").values()))


def test_an_emitted_module_that_was_edited_is_kept():
    mfcp("compile poster --emit poster.py")
    edited = Path("poster.py").read_text().replace("10 * m", "11 * m")
    Path("poster.py").write_text(edited)
    assert "--overwrite" in refusal("compile poster --emit poster.py")
    assert Path("poster.py").read_text() == edited


def test_check_lists_its_properties():
    result = as_json("check poster --examples 3")
    assert result["passed"]
    assert len({found["name"] for found in result["properties"] if found["passed"]}) > 3


def test_eval_gives_the_stored_numbers():
    point = as_json("eval run --t 0 --m low=1")
    assert point["value"] == pytest.approx(EXPECTED["value"][0])
    np.testing.assert_allclose(
        point["controls"]["a"], [[0, EXPECTED["controls"][0][0]], [EXPECTED["controls"][0][1], 0]]
    )
    write_points("points.csv", "note", "xyz")
    table = rows(mfcp("eval run --points points.csv --controls").stdout)
    assert list(table[0]) == ["t", "m[low]", "m[high]", "value", "a[low->high]", "a[high->low]"]
    assert [row["value"] for row in table] == pytest.approx(EXPECTED["value"])
    assert table[2]["a[high->low]"] == pytest.approx(EXPECTED["controls"][2][1])


def test_verify_fails_with_the_status_1():
    write_points("far.csv", "V", np.full(3, 100))
    verdict = as_json("verify run --reference far.csv", status=1)
    error = np.sqrt(np.mean((np.array(EXPECTED["value"]) / 100 - 1) ** 2))
    assert (verdict["value_error"], verdict["accepted"]) == (pytest.approx(error), False)
    assert as_json("verify run --reference far.csv --accept 2")["accepted"]


def test_plan_writes_the_flow_and_its_controls():
    result = as_json("plan poster --t 0.5 --initial 0.5,0.5 --csv flow.csv --plot flow.png")
    assert result["cost"] == pytest.approx(5.5)
    last = rows(Path("flow.csv").read_text())[-1]
    assert last == pytest.approx(
        {"t": 1, "m[0]": 0.5, "m[1]": 0.5, "a[0->1]": 0, "a[1->0]": 0}, abs=1e-3
    )
    assert sorted(path.name for path in Path().glob("flow.*")) == ["flow.csv", "flow.png"]


@pytest.mark.slow
def test_simulate_splits_the_cost_and_rounds_the_start():
    flow = as_json("simulate run --initial 0.9,0.1 --csv flow.csv --plot flow.pdf")
    assert flow["cost"] == pytest.approx(as_json("eval run --t 0 --m 0.9,0.1")["value"], rel=0.02)
    assert sum(flow["terms"].values()) == pytest.approx(flow["cost"])
    assert rows(Path("flow.csv").read_text())[-1]["m[low]"] == flow["final"][0]
    crowd = as_json(
        "simulate run --initial 0.9,0.1 --agents 7 --replicas 50 --csv n.csv --plot n.svg"
    )
    assert (crowd["counts"], crowd["replicas"]) == ([6, 1], 50)
    assert 0 < crowd["standard_error"] < 0.1
    assert rows(Path("n.csv").read_text())[0]["m[low]"] == pytest.approx(6 / 7)


def test_agents_takes_several_sizes():
    result = as_json("agents poster --agents 1,2 --agents 4 --csv gaps.csv --plot gaps.png")
    assert [row["agents"] for row in result["table"]] == [1, 2, 4]
    assert result["table"][0]["cost"] == pytest.approx(12)  # a lone agent is always in a crowd
    assert result["cost"] == rows(Path("gaps.csv").read_text())[-1]["cost"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("2 * m[i]", "2 * mm[i]", "bad.toml:4"),
        ("T = 1", "T = 0", "bad.toml:2"),
        ("10 * m[i]", "m[2]", "bad.toml:5"),
        ("10 * m[i]", "open('touched', 'w')", "bad.toml:5"),
        ("10 * m[i]", "[bold]m[/bold]", "[/bold]"),
    ],
)
def test_a_bad_problem_gets_one_message_and_nothing_is_written(old, new, cause):
    Path("bad.toml").write_text(POSTER.replace(old, new))
    assert cause in refusal("train bad.toml")
    assert sorted(path.name for path in Path().iterdir()) == ["bad.toml", "run"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compile postr", "poster"),
        ("compile poster --set states", "states"),
        ("compile poster --emit run", "is a folder"),
        ("compile poster --emit run/run.json/x.py", "run.json"),
        ("train poster --json --steps -1", "steps must be"),
        ("train poster --json --method newton", "tuned, poster"),
        ("train poster --json --overwrite", "--out"),
        ("train poster --json --out run", "already holds a run"),
        ("train poster --json --out run --resume", "different problem"),
        ("train poster --json --processes 2", "together"),
        ("eval missing", "no run at missing"),
        ("eval .", "not a run"),
        ("eval run --t 2", "2"),
        ("eval run --m 0.5,0.2", "0.7"),
        ("eval run --m lwo=1", "low"),
        ("eval run --points missing.csv", "missing.csv"),
        ("eval run --points p.csv --t 0", "either"),
        ("verify run --accept -1", "accept must be"),
        ("simulate run --replicas 5", "agents"),
        ("simulate run --agents 0", "agent"),
        ("plan poster --plot flow.doc", ".png"),
        ("agents poster --agents 1,000", "1000 or"),
    ],
)
def test_bad_input_gets_one_message(line, cause):
    assert cause in refusal(line)
    assert not list(Path().glob("runs/*"))


def test_a_truncated_run_is_called_damaged():
    (weights,) = Path("run").glob("weights-*")
    weights.write_bytes(weights.read_bytes()[:100])
    for command in ("eval", "verify", "simulate", "report"):
        assert "damaged" in refusal(f"{command} run")


def test_a_folder_in_use_is_refused():
    with claimed(Path("busy")):
        assert "another process" in refusal("train poster --json --out busy --overwrite")


def test_a_long_law_is_shown_by_its_fullest_states():
    text = entries(list(map(str, range(14))), [0.0] * 12 + [0.25, 0.75])
    assert text.endswith("12=0.25, 13=0.75, ... (14 in all)")
