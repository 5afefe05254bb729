"""The axis of time: in dates where the data had them, and stretched where a flow is brief."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num, num2date

from mfcp_compiler.report.chart import FONT
from mfcp_compiler.tables.dates import dates_at


@dataclass(frozen=True, eq=False)
class TimeAxis:
    times: np.ndarray
    start_date: str | None = None
    laws: np.ndarray | None = None  # (len(times), d)

    def apply(self, axes: Axes) -> None:
        """Whatever the ticks say, the axis counts in t."""
        axes.set_xlabel("t", fontsize=FONT)
        first, last = self.times[[0, -1]]
        if first == last:
            return
        if self.start_date:
            self._date(axes, date2num(np.datetime64(self.start_date)))
        elif self.laws is not None and first == 0:
            self._stretch(axes, np.cumsum(np.abs(np.diff(self.laws, axis=0)).sum(axis=1)))
        axes.set_xlim(first, last)

    def moment(self, t: float) -> str:
        if self.start_date is None:
            return f"t = {t:.3g}"
        is_brief = np.ptp(self.times) < 10
        return str(dates_at(self.start_date, np.array(t)))[: 16 if is_brief else 10].replace(
            "T", " "
        )

    def _date(self, axes: Axes, origin: float) -> None:
        first, last = origin + self.times[[0, -1]]
        locator = AutoDateLocator(minticks=2, maxticks=6)
        ticks = np.array(locator.tick_values(*num2date([first, last])))
        ticks = ticks[(ticks >= first) & (ticks <= last)]
        formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
        zeros = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
        formatter = ConciseDateFormatter(locator, formats=formats, zero_formats=zeros)
        axes.set_xticks(ticks - origin, formatter.format_ticks(list(ticks)))
        axes.set_xlabel(f"date, from {num2date(first):%Y-%m-%d}", fontsize=FONT)

    def _stretch(self, axes: Axes, travelled: np.ndarray) -> None:
        """Logarithmic after a first stretch, if the laws do nearly all their moving early."""
        times = self.times
        half, most = times[1:][np.searchsorted(travelled, travelled[-1] * np.array([0.5, 0.97]))]
        if travelled.any() and most < 0.2 * times[-1]:
            decades = 10 ** np.arange(np.floor(np.log10(half)), np.log10(times[-1]) + 1e-9)
            axes.set_xscale("asinh", linear_width=decades[0])
            axes.set_xticks([0, *decades], [f"{tick:g}" for tick in (0, *decades)])
            axes.set_xticks([], minor=True)
