"""Gradient boosting: one loop, over either grower."""
