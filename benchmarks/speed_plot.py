"""Accuracy and time against the memory budget, with the rivals as points at their peaks."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from contenders import Result


def plot_against_budget(results: Sequence[Result], title: str, file: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    finished = [result for result in results if not result.failure]
    panels = {"accuracy": "Accuracy (%)", "seconds": "Wall time (s)"}
    for axes, (field, label) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name in dict.fromkeys(result.name for result in finished):
            own = [result for result in finished if result.name == name]
            points = sorted(((r.budget or r.peak) / 1e6, getattr(r, field)) for r in own)
            axes.plot(*zip(*points, strict=True), "o-" if own[0].budget else "D", label=name)
        axes.set(xscale="log", xlabel="Budget of snugfit, or peak of a rival (MB)", ylabel=label)
        axes.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 3, 5)),
            major_formatter=StrMethodFormatter("{x:,.0f}"),
            minor_formatter=NullFormatter(),
        )
        axes.grid(alpha=0.3)
    axes.set_ylim(bottom=0)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(title)
    figure.savefig(file, dpi=130)
