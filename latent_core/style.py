"""What the pictures share. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, INK = "#0072b2", "#e69f00", "#333333"

# Users' names stay text, even with a dollar sign in them.
styled = rc_context({"text.parse_math": False, "font.size": 8, "axes.spines.top": False, "axes.spines.right": False})


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=120, layout="constrained")


def panels(count: int, most_columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """A grid with so many panels, each of this size."""
    rows = -(-count // most_columns)
    columns = -(-count // rows)
    figure = new_figure(columns * width, rows * height)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
