"""Tables and figures of the experiments, with one look for each majority method throughout."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

STYLES = {
    "DaRRM": {"color": "#0072b2", "marker": "o"},
    "DaRRM, monotone": {"color": "#56b4e9", "marker": "x", "linestyle": "--"},
    "Subsampling": {"color": "#e69f00", "marker": "s"},
    "Double subsampling": {"color": "#009e73", "marker": "^", "linestyle": ":"},
    "Randomized response": {"color": "#999999", "marker": "v"},
    "GNMax": {"color": "#cc79a7", "marker": "D"},
}


def print_table(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    print(f"{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print()


def create_panels(rows: int, columns: int, **options: object) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, 0.6 + 2.6 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def plot_lines(axes: Axes, x: Sequence[float], lines: Mapping[str, Sequence[float]], **labels: object) -> None:
    """One line for each method. Long lines get no markers, which would hide them."""
    for name, y in lines.items():
        axes.plot(x, y, label=name, markersize=4 if len(x) < 20 else 0, linewidth=1.3, **STYLES[name])
    axes.set(**labels)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def save_figure(figure: Figure, path: Path) -> None:
    legend = {line.get_label(): line for axes in figure.axes for line in axes.get_legend_handles_labels()[0]}
    figure.legend(
        legend.values(), legend, loc="outside lower center", ncols=min(5, len(legend)), frameon=False, fontsize=9
    )
    figure.savefig(path, dpi=90)
