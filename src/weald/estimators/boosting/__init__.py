"""Gradient boosting, in its histogram form and its classic form."""
