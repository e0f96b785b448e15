"""The kernels that run a model."""
