"""From a table to a blend of many models, within a time limit."""
