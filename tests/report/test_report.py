import csv
from dataclasses import replace
from html.parser import HTMLParser
from importlib import import_module
from types import SimpleNamespace

import hand_models
import jax.numpy as jnp
import numpy as np
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler import dgm
from mfcp_compiler.agents.optimum import Convergence, Optimum
from mfcp_compiler.agents.simulate import simulate_agents
from mfcp_compiler.flow.follow import follow
from mfcp_compiler.planning.plan import Plan
from mfcp_compiler.presentation import formulas
from mfcp_compiler.report import convergence_chart, flow_chart, plan_chart, simulation_chart
from mfcp_compiler.report.chart import representatives
from mfcp_compiler.report.controls import switching_curve
from mfcp_compiler.report.mathml import mathml
from mfcp_compiler.report.sections import sections
from mfcp_compiler.report.value import value_chart
from mfcp_compiler.runs.region import Region

AWKWARD = ("<b>low</b>", r"=$\nosuchcommand$")
FIGURES = ("value", "controls", "flow", "agents", "losses")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(str(html))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def region_of(model):
    return Region(model, None)


@pytest.fixture(scope="module")
def solution():
    problem = mfcp.Problem(
        states=list(AWKWARD), T=1, M=2, f="Sum(a[j]**2 / 2, j) + 2 * m[i]", g="10 * m[i]"
    )
    model = mfcp.compile(problem)
    return mfcp.Solution(
        model, dgm.fit(model, dgm.Settings(method="poster", steps=0, batch=8, width=4))
    )


@pytest.fixture(scope="module")
def folder(solution, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(import_module("mfcp_compiler.report.agent_charts"), "_SIZES", (10,))
        return mfcp.report(solution, tmp_path_factory.mktemp("run") / "report").parent


@pytest.fixture(scope="module")
def page(folder):
    return Page((folder / "index.html").read_text(encoding="utf-8"))


def test_the_page_holds_its_figures_and_mathematics_and_loads_nothing(page):
    files = {f"{name}.{kind}" for name in FIGURES for kind in ("pdf", "png", "csv")}
    embedded = [link for link in page.links if link.startswith("data:image/png")]
    assert len(embedded) == len(FIGURES)
    assert set(page.links) - set(embedded) == files
    assert "mfrac" in page.tags
    assert "\\" not in page.text.replace(AWKWARD[1], "")
    assert not {"script", "link"} & set(page.tags)
    assert "Not measured" in page.text


def test_each_figure_is_written_in_three_forms(folder):
    for name in FIGURES:
        pdf = (folder / f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF")
        assert b"/Type3" not in pdf
        assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"{name}.csv").stat().st_size


def test_names_stay_text(page, folder):
    assert "b" not in page.tags
    assert all(name in page.text for name in AWKWARD)
    for name in FIGURES:
        for row in rows(folder / f"{name}.csv"):
            assert not any(cell.startswith("=") for cell in (*row, *row.values()))


def test_text_inside_a_formula_cannot_become_markup():
    formula = Page(mathml(r"x < \text{<script>}"))
    assert "script" not in formula.tags
    assert formula.text == "x<<script>"


def test_the_tables_hold_the_solutions_own_numbers(solution, folder):
    table = np.array([list(row.values()) for row in rows(folder / "value.csv")], dtype=float)
    np.testing.assert_allclose(table[:, -1], solution.value(table[:, 0], table[:, 1:3]), rtol=1e-12)
    costs = {
        (row["part"], row["term"]): float(row["cost"])
        for row in rows(folder / "flow.csv")
        if row["term"]
    }
    assert costs["doing nothing", "total"] == pytest.approx(12)
    assert costs["feedback", "total"] == pytest.approx(mfcp.simulate(solution).cost, rel=1e-5)


def test_a_switching_curve_is_placed_far_more_finely_than_the_mesh():
    [cut], _ = sections(region_of(hand_models.poster(2)))

    def feedback(t, m):
        return np.where(m[:, 0] > 0.31 + 0.4 * t**2, 5.0, 0.0)

    segments, _ = switching_curve(cut, feedback, feedback(cut.t, cut.m), bound=0.0)
    t, share = np.vstack(segments).T
    assert (t.min(), t.max()) == (0, 1)
    assert np.abs(share - 0.31 - 0.4 * t**2).max() < 2e-4


def test_triangles_stay_inside_the_region():
    region = region_of(replace(hand_models.poster(3), domain=lambda m: m[0] >= 0.5))
    chart = value_chart(
        SimpleNamespace(kind="control", region=region, value=lambda t, m: t + m[:, 1])
    )
    laws = np.column_stack([chart.table[f"m[{i}]"] for i in range(3)])
    assert laws[:, 0].min() == pytest.approx(0.5, abs=0.02)
    assert region.contains(chart.table["t"], laws).all()
    np.testing.assert_allclose(chart.table["V"], chart.table["t"] + laws[:, 1])
    assert "Blank areas" in chart.caption


def test_many_states_get_slices_whose_ends_are_in_the_table(tmp_path):
    region = region_of(hand_models.poster(40))
    chart = value_chart(
        SimpleNamespace(kind="control", region=region, value=lambda t, m: 1 + t * m[:, 0])
    )
    table = rows(chart.save(tmp_path).with_suffix(".csv"))
    even = [row for row in table if "even" in row["slice"] and row["state"] and float(row["s"])]
    assert [float(row["mass"]) for row in even] == pytest.approx([1 / 40] * 40)


def test_series_that_symmetry_makes_alike_are_drawn_once():
    t = np.linspace(0, 1, 9)
    series = np.column_stack([1 - t, *[t / 100] * 100, t**2 / 50])
    assert representatives(series, 4).tolist() == [0, 1, 101]


@pytest.mark.parametrize("name", mfcp.bundled())
def test_every_command_in_a_problems_formulas_is_typeset(name):
    for _, latex in formulas(mfcp.load(name)):
        assert "\\" not in Page(mathml(latex)).text


@pytest.mark.parametrize("domain", [None, lambda m: m[0] >= 0.9])
def test_slices_of_many_states_lie_inside_the_region(domain):
    region = region_of(replace(hand_models.poster(20), domain=domain))
    cuts, _ = sections(region)
    assert len(cuts) == 3
    assert all(region.contains(cut.t, cut.m).all() and np.ptp(cut.m[:, 0]) > 0.08 for cut in cuts)


def test_a_flow_that_settles_early_has_that_part_stretched_in_every_panel():
    times = np.linspace(0, 1, 400)
    laws = np.column_stack([np.exp(-50 * times), 1 - np.exp(-50 * times)])
    plan = Plan(1.0, 0.0, True, "", times, laws, np.zeros((399, 2, 2)))
    for axes in plan_chart(hand_models.poster(2), plan).figure.axes:
        assert axes.transAxes.inverted().transform(axes.transData.transform((0.1, 0)))[0] > 0.5


def test_the_charts_of_plans_flows_and_agents(tmp_path):
    model = replace(hand_models.poster(2), states=AWKWARD)

    def policy(t, m):
        return jnp.array([[0, 1.0], [0, 0]])

    flow = follow(model, policy, 0.0, model.initial)
    held = np.array([policy(0, 0)] * 2)
    plan = Plan(1.0, 0.0, True, "", np.array([0, 0.5, 1]), flow.laws_at([0, 0.5, 1]), held)
    optima = tuple(Optimum(n, np.array([n, 0]), 1 + 1 / n, n + 1) for n in (40, 10))
    charts = [
        flow_chart(model, flow),
        plan_chart(model, plan),
        simulation_chart(simulate_agents(model, policy, 10, replicas=20), flow),
        convergence_chart(Convergence(optima, np.ones(2), np.zeros(2))),
    ]
    flowed, planned, simulated, compared = (
        rows(chart.save(tmp_path).with_suffix(".csv")) for chart in charts
    )
    first = f"m[{AWKWARD[0]}]"
    assert float(flowed[100][first]) == pytest.approx(np.exp(-float(flowed[100]["t"])), abs=1e-4)
    assert float(planned[-1][first]) == pytest.approx(np.exp(-1))
    assert sum(row["part"] == "costs" for row in simulated) == 20
    assert [float(row["V^N - V"]) for row in compared] == pytest.approx([0.1, 0.025])
