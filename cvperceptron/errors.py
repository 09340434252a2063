"""The exceptions that callers can catch. Invalid arguments raise a plain `ValueError`."""


class UnsupportedCircuitError(ValueError):
    """The circuit is valid, but the requested engine or file format cannot handle it."""


class RuntimeLimitExceededError(UnsupportedCircuitError):
    """The estimated run time exceeds the limit, even on the engine that suits the circuit best."""
