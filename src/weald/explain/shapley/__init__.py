"""Exact Shapley values of tree models."""
