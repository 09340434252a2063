"""Strawberry Fields' own Gaussian and Fock backends, as the reference."""
