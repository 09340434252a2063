"""Gaussian circuits with homodyne and heterodyne detectors: exact, and linear in the gates."""
