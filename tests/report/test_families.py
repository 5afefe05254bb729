"""The figures of models with families, names and dates."""

import hand_models
import jax.numpy as jnp
import numpy as np
import pytest

import mfcp_compiler as mfcp
from mfcp_compiler.report import flow_chart
from mfcp_compiler.report.graph_chart import graph_chart, is_drawable

TOWNS = ["Old Town", "Harbour", "a name that is far too long for any legend or axis to hold"]


@pytest.fixture(scope="module")
def chart():
    """Nobody is in the harbour, and the shared control never moves."""
    problem = mfcp.Problem(
        states=["S[k]", "I[k]"],
        T=90,
        index={"k": TOWNS},
        controls={"v[k]": [0, 1], "w" * 60: [0, 4]},
        rates={"S[k] -> I[k]": "v[k] * c"},
        f={"S[k]": "v[k]**2", "all": f"{'w' * 60}**2"},
        initial={"S[0]": 0.75, "S[2]": 0.25},
        parameters={"c": {"t": ["2021-05-03", "2021-06-03"], "values": [0, 1], "interp": "linear"}},
    )
    model = mfcp.compile(problem)
    flow = mfcp.simulate(model, lambda t, m: jnp.array([0.01, 0.5, 0.03, 1]))
    drawn = flow_chart(model, flow, flow)
    drawn.figure.draw_without_rendering()
    return drawn


def panel(chart, title):
    return next(axes for axes in chart.figure.axes if axes.get_title() == title)


def test_a_family_is_a_total_and_a_heat_map_with_names_and_dates(chart):
    masses = np.array([chart.table[f"m[S[{town}]]"][:50] for town in TOWNS])
    total, axes = panel(chart, "Law").lines[0].get_ydata(), panel(chart, "Mass in S")
    np.testing.assert_allclose(total[:50], masses.sum(axis=0))
    np.testing.assert_allclose(axes.collections[0].get_array()[:, :50], masses)
    assert [x.get_text() for x in axes.get_yticklabels()[:2]] == TOWNS[:2]
    ticks = zip(axes.get_xticklabels(), axes.get_xticks(), strict=True)
    assert {text.get_text(): t for text, t in ticks}["Jun"] == 29


def test_a_control_that_nobody_follows_is_blank(chart):
    blank = panel(chart, "Control v").collections[0].get_array().mask
    assert blank.mean(axis=1).tolist() == [0, 1, 0]
    assert panel(chart, "Controls").lines[0].get_ydata()[0] == pytest.approx(0.015)


def test_a_constant_control_is_drawn_on_its_whole_range(chart):
    assert panel(chart, "Control").get_ylim() == pytest.approx((0, 4), abs=0.2)


def test_every_legend_lies_within_the_figure_and_clear_of_the_others(chart):
    boxes = [x.get_legend().get_window_extent() for x in chart.figure.axes if x.get_legend()]
    assert all(chart.figure.bbox.contains(*corner) for x in boxes for corner in x.corners())
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 4


def test_a_grid_is_drawn_as_a_grid_with_its_flux():
    model = mfcp.compile(mfcp.load("evacuation", n=4))
    assert is_drawable(model) and not is_drawable(hand_models.poster(16))
    table = graph_chart(model, mfcp.simulate(model, lambda t, m: jnp.ones(48))).table
    places = np.array([table["x"][:16], table["y"][:16]]).T
    lengths = np.linalg.norm(places[model.graph.source] - places[model.graph.target], axis=1)
    np.testing.assert_allclose(lengths, 1 / 3, rtol=0.1)
    assert table["flux"][16:19] == [1, 1, 0]
