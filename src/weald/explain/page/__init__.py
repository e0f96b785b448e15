"""The report: one HTML page about a model on held-out rows."""
