"""Resumable sweeps over many instances and sizes, on all cores or on a Dask cluster."""

from cvperceptron.sweeps.run import measure_capacity

__all__ = ["measure_capacity"]
