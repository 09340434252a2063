"""One homodyne outcome of one-mode inputs and Gaussian gates, in time linear in the modes."""
