import json
import re
from pathlib import Path

import numpy as np
import pytest

from mfcp_compiler.definition import Problem, load
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem import bundled, bundled_path, parse_overrides

ROOT = Path(__file__).parents[2]
PROBLEMS = sorted((ROOT / "problems").glob("*.toml"))


def contents(problem):
    form = problem.form
    formulas = [e.rate for e in form.edges] + [c.formula for c in form.running + form.terminal]
    bounds = [(c.lower, c.upper) for c in form.controls]
    arrays = {name: value.tolist() for name, value in form.parameters.items()}
    return form.states, formulas, bounds, arrays, form.initial.tolist(), form.jumps, form.horizon


def reopened(problem):
    record, arrays = problem.to_data()
    return Problem.from_data(
        json.loads(json.dumps(record, allow_nan=False, sort_keys=True)), arrays
    )


@pytest.mark.parametrize("path", PROBLEMS, ids=lambda path: path.stem)
def test_a_bundled_problem_loads_and_survives_storage(path):
    problem = load(path.stem)
    assert bundled_path(path.stem).read_text() == path.read_text()
    assert problem.description == bundled()[path.stem] != ""
    assert problem.warnings == ()
    assert contents(reopened(problem)) == contents(problem)


def test_the_manual_shows_problems_that_load():
    page = (ROOT / "docs" / "language.md").read_text(encoding="utf-8")
    problems = [Problem.from_toml(x) for x in re.findall(r"```toml\n(.*?)```", page, re.DOTALL)]
    assert [(problem.form.size, problem.warnings) for problem in problems] == [(12, ()), (5, ())]


def test_a_stored_problem_outlives_its_files(tmp_path):
    files = {
        "c.csv": "weight\n1\n2\n",
        "s.csv": "t,price\n0,1\n0.5,2\n",
        "p.toml": 'states = 2\nT = 1\nM = inf\nf = "s * Sum(c[j] * a[j]**2, j)"\n[parameters]\n'
        'c = { file = "c.csv" }\ns = { file = "s.csv", interp = "step" }\n',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    problem = load(tmp_path / "p.toml")
    for name in files:
        (tmp_path / name).unlink()
    assert contents(reopened(problem)) == contents(problem)
    assert (problem.form.parameters["c"].tolist(), problem.form.jumps) == ([1, 2], (0.5,))


@pytest.mark.parametrize("keys", [None, 3, {"table": [["T", {"array": "gone"}]]}, {"table": []}])
def test_a_damaged_record_is_refused(keys):
    with pytest.raises(ProblemError):
        Problem.from_data({"name": "x", "about": "", "keys": keys}, {})


def test_a_file_as_windows_saves_it(tmp_path):
    text = bundled_path("two_opinions").read_text().replace("-", "−").replace(" * ", " × ")
    (tmp_path / "p.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert contents(load(tmp_path / "p.toml")) == contents(load("two_opinions"))


def test_overrides_as_text_or_values():
    typed = parse_overrides(["R_0 = 3", "gamma=1/4", "T=.5", "discount=2*gamma"])
    for overrides in (typed, {"R_0": np.int64(3), "gamma": 0.25, "T": 0.5, "discount": 0.5}):
        form = load("contact_rate", **overrides).form
        assert (form.parameters["beta_0"], form.horizon, form.discount) == (0.75, 0.5, 0.5)


def test_overrides_of_sizes_arrays_and_bounds():
    assert load("poster", states="50").form.size == 50
    assert load("bike_sharing", capacity=20).form.size == 21
    assert load("thermostats", schedule=95).form.jumps == ()
    assert load("two_opinions", x="[-2, 2]").form.parameters["x"].tolist() == [-2, 2]
    assert (load("weighted", c=2).form.parameters["c"] == np.full((10, 10), 2)).all()
    assert load("crowd_aversion", M=5).form.parameters["M"] == 5


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("postr", {}, "Did you mean 'poster'"),
        ("vaccination", {"gama": 1}, "--set gama: .*Did you mean 'gamma'"),
        ("poster", {"T": "-1"}, "--set T: T must be positive"),
        ("poster", {"T": "0,5"}, "--set T: .*decimals with a point"),
        ("age_groups", {"k": 5}, r"toml:\d+: 'beta' has 4 entries, but k has 5 values"),
    ],
)
def test_a_wrong_name_or_override(name, overrides, message):
    with pytest.raises(ProblemError, match=message):
        load(name, **overrides)


def test_what_nothing_uses_is_reported():
    problem = Problem.from_toml("states = 2\nT = 1\nM = 1\n[parameters]\nc = 1\n")
    assert problem.warnings == ("problem.toml:5: nothing uses the parameter 'c'.",)


def test_f_and_g_may_name_parameters_that_are_used():
    problem = Problem(states=2, T=1, M=1, f="f * g", parameters={"f": 2, "g": 3})
    assert set(problem.form.parameters) == {"f", "g", "M"}
