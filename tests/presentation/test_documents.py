"""What `mfcp compile` shows, in each of its layouts."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest

from mfcp_compiler.definition import Problem, load
from mfcp_compiler.presentation import as_latex, as_markdown, as_text, formulas
from mfcp_compiler.problem import bundled
from mfcp_compiler.symbolic.blocks import split
from mfcp_compiler.symbolic.solved import solve_block
from mfcp_compiler.symbolic.terms import with_memberships

AWKWARD = Problem(
    states=["<b>$1", "50% & #2_", r"\input{x}^~", "été", "東"],
    T=1,
    M="inf",
    f="Sum(β_1 * z * a[j] * log(a[j]) + _k_ * Abs(a[j] - 1e-12), j) + Sum(a[j], j)**2 + m[0]**2",
    parameters={"β_1": 1e-9, "z": 2, "_k_": 1},
)
RAGGED = Problem(
    states=["A[k, l]", "B"],
    T=1,
    index={"k": 2, "l": 2},
    controls={"u[k]": [0, 1], "v": [0, 2]},
    rates={"A[k, l] -> A[k + l + 1, l]": "u[k] * v", "B -> A[0, 0]": "v"},
    f={"A[k, l]": "u[k]**2", "B": "tanh(v)"},
)


def solved(problem):
    form = with_memberships(problem.form)
    return SimpleNamespace(problem=problem, sups=[solve_block(form, x) for x in split(form)])


def indexed(cost, **keys):
    return solved(Problem(**{"states": 3, "T": 1, "M": 4, "f": cost} | keys))


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("poster", "a[i, j]* = Min(M, Max(0, -z[i, j]))"),
        ("poster", "Sum(a[i, j]**2/2, j = 0..1, j != i)"),
        ("herding", "j with an edge i -> j"),
        ("herding", "On a tie, the lowest control is taken."),
        ("lockdown", "F = beta*m[I]*m[S]*(1 - u) + price*u**2"),
        ("lockdown", "dm[I]/dt = beta*m[I]*m[S]*(1 - u) - gamma*m[I]"),
        ("lockdown", "This rests on price > 0"),
        ("contact_rate", "H^I = -gamma*z[I, R] - r_I"),
        ("age_groups", "H^D[k] = -c_D   for k = 0..3"),
        ("bike_sharing", "Q'[Q[n], Q[n - 1]] = lambda   for n = 1..10"),
        ("botnet", "-dV/dt + 6.931471806*V + H"),
    ],
)
def test_the_text_shows_what_was_assembled(name, line):
    assert line in as_text(solved(load(name)))


def test_a_numeric_sup_says_why_and_whether_it_is_certified():
    wavy, convex = (as_text(indexed(f"Sum({x}, j)")) for x in ("sin(a[j])", "a[j]**2 + a[j]**4"))
    assert "periodic" in wavy and "Uncertified" in wavy
    assert "degree three" in convex and "Uncertified" not in convex


def test_a_sum_keeps_its_brackets_and_names_stay_text():
    model = solved(AWKWARD)
    mathematics = "\n".join(tex for _, tex in formulas(model))
    assert r"\left(\sum_{j = 0,\, j \ne i}^{4} a_{i, j}\right)^{2}" in mathematics
    assert "may be infinite" in as_text(model)
    assert "<b>" not in as_markdown(model)
    assert r"\input" not in as_latex(model)


def test_a_notebook_shows_a_problem_as_mathematics():
    assert r"$$G = \sum_{i = 0}^{1} 10\,m_{i}^{2}$$" in load("poster")._repr_markdown_()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("name", [*bundled(), "awkward", "ragged", "candidates"])
def test_the_latex_compiles(name, tmp_path):
    tariff = "Sum(Piecewise((tanh(a[j]), a[j] < 1 and t > 0.5), (floor(a[j]), True)), j)"
    others = {"awkward": AWKWARD, "ragged": RAGGED}
    model = indexed(tariff) if name == "candidates" else solved(others.get(name) or load(name))
    (tmp_path / "problem.tex").write_text(as_latex(model), encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "problem.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert run.returncode == 0, run.stdout[-800:]
