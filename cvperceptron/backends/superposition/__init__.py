"""Cat and GKP states behind Gaussian gates, as sums of Gaussian wave functions.

`terms` expands the inputs in coherent states, and `readout` reduces the gates and detectors to one
matrix on their amplitudes. `conditional` conditions the sum on some outcomes, `rejection` samples
it, and `mixture` squares it for densities and moments. `distribution` adds feed-forward. `state`
adds the Fock basis, through `fock_basis` and `position_grid`.
"""
