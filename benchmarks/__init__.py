"""Measurements of speed, memory and statistical behaviour. Run each as ``python -m benchmarks.NAME``."""
