"""Utilities for every layer, such as argument validation, seeds, threads and result tables."""
