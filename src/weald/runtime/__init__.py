"""Kernels, threads, random numbers and progress: what every other package runs on."""
