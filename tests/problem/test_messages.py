"""Bad input gets one ProblemError that gives the line and the cause."""

import pytest

from mfcp_compiler.definition import Problem, load
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem import limits

INDEXED = "states = 3\nT = 1\nM = 2\n"
NAMED = 'states = ["S", "I[k]"]\nT = 1\n[index]\nk = 2\n[rates]\n"S -> I[0]" = 1\n'


def message(text):
    with pytest.raises(ProblemError) as raised:
        Problem.from_toml(text)
    return str(raised.value)


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        ("gama * m[i]", "unknown name 'gama' in \"gama * m[i]\". Did you mean 'gamma'?"),
        ("2m[i]", "Write 2*m[i]"),
        ("m(i)", "Write m[i]"),
        ("2(1 + t)", "Write 2*(1 + t)"),
        ("(1 + t)(1 - t)", "Write * for a product"),
        ("Exp(t)", "Did you mean 'exp'?"),
        ("0,5 * t", "decimals with a point"),
        ("(1 + t", "never closed"),
        ("1 +", "operand is missing"),
        ("a[j]**2", "inside Sum(..., j)"),
        ("Sum(a[k], k)", "a takes the one index j"),
        ("Sum(Sum(a[j], i), j)", "a takes the one index j"),
        ("Sum(a[j], (j, 1, d))", "j has no value outside 0 … 2"),
        ("m[3]", "from 0 to 2"),
        ("m[-1]", "from 0 to 2"),
        ("m[i + 1]", "m[i + 1] is out of range at i = 2"),
        ("m[i / 2]", "whole number"),
        ("Piecewise((m[i + 1], t < 1), (0, True))", "out of range"),
        ("Sum(m[k], (k, 1, d))", "out of range at k = 3"),
        ("m[t]", "a subscript cannot depend on t"),
        ("c[i]", "'c' has 4 entries, but i has 3 values"),
        ("Sum(c[k], (k, 0, d - 1))", "'c' has 4 entries, but k has 3 values"),
        ("c", "'c' takes one subscript, not 0"),
        ("gamma[i]", "takes no subscript"),
        ("Sum(1, gamma)", "cannot be an index"),
        ("Piecewise((1, t), (0, True))", "a condition is due"),
        ("Piecewise((1, t = 0))", "write =="),
        ("log(-1)", "not a finite real number"),
        ("sqrt(-m[i]**2)", "not a finite real number"),
        ("t / 0", "division by zero"),
        ("inf", "only a control's bound may be infinite"),
        ("9**9**9", "exponent is past the limit"),
        ("((9 * t)**999)**999", "not a finite real number"),
        ("exp(exp(exp(9)))", "not a finite real number"),
        ("(" * 60 + "t" + ")" * 60, "nested past the limit"),
        ("-" * 60 + "t", "levels of nesting"),
        ("t" * 30_000, "past the limit of 20,000"),
        ("__import__('os').system('true')", "never run as code"),
        ("1 if t else 0", "Write Piecewise"),
        ("[t][0]", "only a name takes a subscript"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_formula(f, cause):
    text = message(f'{INDEXED}f = "{f}"\n[parameters]\ngamma = 1\nc = [1, 2, 3, 4]\n')
    assert text.startswith("problem.toml:4: ")
    assert cause in text


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("states = 2\nT = 0\nM = 1", 2, "T must be positive"),
        ("states = 2.5\nT = 1\nM = 1", 1, "whole number"),
        ("states = 1e9\nT = 1\nM = 1", 1, "from 1 to 100,000"),
        ("states = 9000\nT = 1\nM = 1", 1, "Give fewer with `edges`"),
        ("states = 2\nT = 1\nM = -1", 3, "between its bounds, 0 and -1"),
        ('states = ["1", "2"]\nT = 1\nM = 1', 1, "mistaken for a position"),
        ('states = ["S", "I"]\nT = 1\nM = 1\nf = "2 * I"', 4, "Its mass is m[I]"),
        (INDEXED + "discout = 1", 4, "Did you mean 'discount'?"),
        (INDEXED + "[parameters]\nc = 1\n\ndiscount = 1", 7, "Move it up"),
        (INDEXED + '[parameters]\ng = "m[i]"', 5, "Move it up"),
        (INDEXED + '[parameters]\nx = "y"\ny = "x"', 5, "cycle: x -> y -> x"),
        (INDEXED + 'f = "x"\n[define]\nx = "x + 1"', 6, "cycle (x -> x)"),
        (INDEXED + "[parameters]\nt = 1", 5, "'t' is reserved"),
        (INDEXED + "[parameters]\nc = [[1, 2],\n [3]]", 5, "same length"),
        (INDEXED + '[parameters]\nc = "m[0]"', 5, "Move it to [define]"),
        (INDEXED + '[parameters]\nc = { file = "no.csv" }', 5, "cannot read no.csv"),
        (INDEXED + "[parameters]\nc = { t = [0], values = [1] }", 5, "interp"),
        (
            INDEXED + '[parameters]\nc = {t = [1, 1], values = [1, 2], interp = "step"}',
            5,
            "increase",
        ),
        (INDEXED + 'f = "c[i]"\n[parameters]\n"c[i]" = "1 / i"', 4, "c[i] is not finite at i = 0"),
        (INDEXED + "[controls]\na = [0, 3]", 5, "this upper bound and M differ"),
        (INDEXED + "[controls]\nu = [0, 3]", 5, "needs a [rates] table"),
        (INDEXED + 'g = "Sum(a[j], j)"', 4, "g cannot depend on the control"),
        (INDEXED + 'edges = "i == j"', 4, "no pair of states is an edge"),
        (INDEXED + "initial = [0.5, 0.2, 0.1]", 4, "sum to 0.8"),
        (INDEXED + '# f = "x"\nf = """\n  m[i]\n  + oops\n"""', 7, "unknown name 'oops'"),
        (INDEXED + "f = 2 * m[i]", 4, "A formula goes in quotes"),
        (INDEXED + "discount = 0,5", 4, "decimals with a point"),
        (INDEXED + "[parameters]\nβ = 1", 5, "Quote such a key"),
        (INDEXED + "T = 2", 4, "only once"),
        (NAMED + '"S -> I[2]" = 1', 7, "from 0 to 1"),
        (NAMED + '"s -> I[k]" = 1', 7, "Did you mean 'S'?"),
        (NAMED + '"S -> S" = 1', 7, "to itself"),
        (NAMED + '"S <-> I[k]" = 1', 7, "each direction"),
        (NAMED + '"I[k] -> S" = "m[I[k + 1]]"', 7, "out of range at k = 1"),
        (NAMED + '[f]\nS = "m[I[k]]"', 8, "the index 'k' has no value here"),
        (NAMED + '[f]\n"I[0] -> S" = 1', 8, "not among the edges"),
        (NAMED + '[f]\nS = 1\n[g]\nS = "oops"', 10, "unknown name"),
        (NAMED + '[g]\n"S -> I[0]" = 1', 8, "a state is due"),
        (NAMED + "[initial]\nS = 1\ndiscount = 1", 9, "Move it up"),
        (NAMED + "[parameters]\nS = 1", 8, "declared twice"),
        (NAMED + '[controls]\nu = [0, "m[S]"]', 8, "a bound cannot depend on m"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_faulty_file(text, line, cause):
    found = message(text)
    assert found.startswith(f"problem.toml:{line}: ")
    assert cause in found


def test_definitions_cannot_swell_without_end():
    define = {f"x{k}": f"x{k + 1} + x{k + 1} + x{k + 1}" for k in range(20)} | {"x20": "t"}
    with pytest.raises(ProblemError, match="limit of 20,000 terms"):
        Problem(states=2, T=1, M=1, f="x0", define=define)


def test_a_long_chain_of_parameters_is_refused():
    parameters = {f"x{k}": f"x{k + 1}" for k in range(500)} | {"x500": 1}
    with pytest.raises(ProblemError, match="too long a chain"):
        Problem(states=2, T=1, M="x0", parameters=parameters)


def test_a_huge_file_is_refused(tmp_path):
    (tmp_path / "p.toml").write_text("#" * (limits.FILE_BYTES + 1))
    with pytest.raises(ProblemError, match="limit of 16 MiB"):
        load(tmp_path / "p.toml")


def test_python_values_are_blamed_by_their_key():
    with pytest.raises(ProblemError, match=r"^f: a function cannot be part of a problem"):
        Problem(states=2, T=1, M=1, f=lambda m: m)


def test_a_very_long_sum_is_read_or_refused_as_pythons_parser_allows():
    try:
        form = Problem(states=2, T=1, M=1, f="t+" * 9000 + "t").form
    except ProblemError as error:
        said = str(error)
    else:
        said = str(form.running[0].formula)
    assert said == "9001*t" or "too many terms" in said
