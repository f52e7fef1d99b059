"""Curves of a cost or a metric, drawn while training."""

import io
import os
import sys
import warnings

from refluid.errors import near_match


class Ploter:
    """Collects one curve for each title given. `DISABLE_PLOT=True` turns drawing off."""

    def __init__(self, *args: str) -> None:
        self._curves: dict[str, list[tuple[float, float]]] = {title: [] for title in args}
        self._disabled = os.environ.get("DISABLE_PLOT") == "True"

    def append(self, title: str, step: float, value: float) -> None:
        """Add a point to a curve."""
        if title not in self._curves:
            hint = near_match(str(title), self._curves)
            raise ValueError(f"This Ploter has no curve called {title!r}.{hint}")
        self._curves[title].append((step, value))

    def reset(self) -> None:
        """Forget all points."""
        for points in self._curves.values():
            points.clear()

    def plot(self, path: str | None = None) -> None:
        """Draw the curves into the file `path`, or else into the running notebook's cell."""
        if self._disabled:
            return
        if path is not None:
            self._draw(path)
        elif (ipython := sys.modules.get("IPython")) and ipython.get_ipython():
            picture = io.BytesIO()
            self._draw(picture)
            ipython.display.clear_output(wait=True)
            ipython.display.display(ipython.display.Image(picture.getvalue()))
        else:
            warnings.warn("Outside a notebook, Ploter.plot needs a path to draw to", stacklevel=2)

    def _draw(self, target: str | io.BytesIO) -> None:
        from matplotlib.figure import Figure

        figure = Figure()
        axes = figure.subplots()
        drawn = {title: points for title, points in self._curves.items() if points}
        lines = [axes.plot(*zip(*points))[0] for points in drawn.values()]
        if lines:
            # Unescaped, a pair of dollar signs would start a formula.
            axes.legend(lines, [title.replace("$", r"\$") for title in drawn], loc="upper left")
        figure.savefig(target)
