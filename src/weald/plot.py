"""Plots of fitted ensembles. Each takes matplotlib axes as `ax`, or makes a figure, and returns the axes."""

from weald.explain.plots.boundaries import boundaries
from weald.explain.plots.columns import importances, shap_summary
from weald.explain.plots.members import error_curve, members

__all__ = ["boundaries", "error_curve", "importances", "members", "shap_summary"]
