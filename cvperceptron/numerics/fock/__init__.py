"""Fock-space mathematics on arrays: the basis, gates, loss channels, sampling and cutoffs."""
