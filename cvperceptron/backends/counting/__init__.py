"""Photon counts and clicks on many modes, without a Fock space."""
