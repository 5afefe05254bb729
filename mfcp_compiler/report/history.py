"""The losses over training."""

import numpy as np

from mfcp_compiler.dgm import Checkpoint
from mfcp_compiler.report.chart import COLOURS, FONT, Chart, label, panels


def loss_chart(checkpoint: Checkpoint) -> Chart:
    history = checkpoint.history
    figure, [[axes]] = panels(1, 1, height=2.6, width=4.6)
    # The tuned network meets the terminal condition exactly, and is matched to rollouts instead.
    second = (
        "terminal condition" if checkpoint.settings.method == "poster" else "targets on rollouts"
    )
    parts = {"running": "residual", "terminal": second, "loss": "total"}
    for (part, name), colour in zip(parts.items(), (*COLOURS[:2], "black"), strict=True):
        losses = np.where(history[part] > 0, history[part], np.nan)
        marker = "o" if len(losses) < 12 else ""
        axes.plot(history["step"], losses, color=colour, lw=1, marker=marker, ms=3, label=name)
    if (history["loss"] > 0).any():
        axes.set_yscale("log")
    axes.legend(fontsize=FONT - 1, frameon=False)
    axes.set_xlim(0, 1.02 * max(checkpoint.steps, 1))
    axes.locator_params(axis="x", integer=True)
    axes.grid(color="0.92", linewidth=0.6)
    label(axes, "step", "loss")
    caption = (
        f"The loss on fresh samples over {checkpoint.steps:,} steps. A small loss does not show "
        "that V is right: the verdict measures that."
    )
    return Chart("losses", "Training", caption, figure, history)
