"""The figure that a training keeps beside its adapter."""

import pandas as pd
from matplotlib.figure import Figure

from lockin_utils.plots.style import BLUE, GREY, panels

SMOOTHED_STEPS = 50


def plot_loss(loss: pd.DataFrame) -> Figure:
    """The training loss of each step, and its running mean."""
    figure, [axes] = panels(width=6)
    axes.plot(loss.step, loss.loss, color=GREY, linewidth=0.4, alpha=0.6)
    axes.plot(loss.step, loss.loss.rolling(SMOOTHED_STEPS, min_periods=1).mean(), color=BLUE)
    axes.set(xlabel="step", ylabel="cross-entropy of an answer (nats)")
    return figure
