"""The engine `native-fock`, which simulates any gate and detector, with loss, in the Fock basis.

`scheduling` turns a circuit into `steps`. `mixed_state` runs them on an exact `ensemble` of kets
while that is cheaper, and `trajectories` runs the rest shot by shot. Only `engine` is public.
"""
