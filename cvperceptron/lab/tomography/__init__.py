"""Homodyne tomography of one mode, by maximum likelihood on binned samples."""
