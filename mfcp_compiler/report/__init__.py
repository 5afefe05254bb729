"""Figures of a solution, and the page that gathers them."""

from mfcp_compiler.report.agent_charts import convergence_chart, simulation_chart
from mfcp_compiler.report.chart import Chart
from mfcp_compiler.report.flows import flow_chart, plan_chart
from mfcp_compiler.report.game_charts import anarchy_chart
from mfcp_compiler.report.page import report, write_figures
from mfcp_compiler.report.what_if import sensitivity_chart, sweep_chart

__all__ = [
    "Chart",
    "anarchy_chart",
    "convergence_chart",
    "flow_chart",
    "plan_chart",
    "report",
    "sensitivity_chart",
    "simulation_chart",
    "sweep_chart",
    "write_figures",
]
