"""Ensembles over any estimators: voting, bagging and stacking."""
