"""Pictures, tables and the HTML page."""

from .picture import plot_graph

__all__ = ["plot_graph"]
