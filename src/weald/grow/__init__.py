"""The growers: arrays in, model out."""
