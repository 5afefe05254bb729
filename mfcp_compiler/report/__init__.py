"""Figures of a solution, and the page that gathers them."""

from mfcp_compiler.report.agent_charts import convergence_chart, simulation_chart
from mfcp_compiler.report.chart import Chart
from mfcp_compiler.report.flows import flow_chart, plan_chart
from mfcp_compiler.report.page import report, write_figures

__all__ = [
    "Chart",
    "convergence_chart",
    "flow_chart",
    "plan_chart",
    "report",
    "simulation_chart",
    "write_figures",
]
