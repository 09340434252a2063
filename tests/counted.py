"""Circuits with photon counters, and statistical tests of the shots of `native-counting`."""

import numpy as np
from scipy import stats
from support import LEVEL, build_program

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops
ENGINE, REFERENCE_ENGINE = "native-counting", "native-fock"


def create_haar_unitary(n, seed=1):
    return stats.unitary_group.rvs(n, random_state=seed)


def sample_circuit(n_modes, *builders, shots=20_000, **options):
    sf_program = build_program(n_modes, lambda q: [apply_gates(q) for apply_gates in builders])
    return cvp.sample(sf_program, **{"shots": shots, "seed": 0, "backend": ENGINE, **options})


def measure_counts(q):
    ops.MeasureFock() | q


def measure_clicks(q):
    ops.MeasureThreshold() | q


def passes_chi_square(shots, table):
    """Return whether a chi-square test at `LEVEL` accepts `table`; rare patterns share one bin."""
    shots = np.reshape(shots, (len(shots), -1)).astype(int)
    in_range = shots[(shots < table.shape).all(axis=1)]
    observed = np.bincount(np.ravel_multi_index(in_range.T, table.shape), minlength=table.size)
    expected = len(shots) * table.ravel()
    if observed[expected < 1e-9].any():
        return False
    observed, expected = (
        np.append(x[expected > 8], len(shots) - x[expected > 8].sum()) for x in (observed, expected)
    )
    return (
        stats.chi2.sf(np.sum((observed - expected) ** 2 / expected.clip(1)), len(expected) - 1)
        > LEVEL
    )


def convert_to_clicks(table):
    for axis in range(table.ndim):
        table = np.add.reduceat(table, [0, 1], axis)
    return table


def passes_z_test(values, means):
    """Return whether z-tests accept `means` for all columns, at the joint level `LEVEL`."""
    values = np.reshape(values, (len(values), -1))
    scores = (values.mean(axis=0) - np.ravel(means)) / stats.sem(values)
    return np.abs(scores).max() < stats.norm.isf(LEVEL / 2 / len(scores))


def create_gaussian_builder(*, r=0.45, shift=0.0, transmission=1.0, thermal_photons=0.0):
    def apply_gates(q):
        for i, mode in enumerate(q):
            ops.Sgate(r * (1 - 0.2 * (i % 3)), i) | mode
            ops.Dgate(shift, 2.0 * i) | mode
        ops.Interferometer(create_haar_unitary(len(q))) | q
        for i, mode in enumerate(q):
            ops.ThermalLossChannel(transmission ** (1 + i % 2), thermal_photons) | mode

    return apply_gates


def create_fock_builder(*numbers, before=1.0, after=1.0, seed=1):
    def apply_gates(q):
        for i, n in enumerate(numbers):
            ops.Fock(n) | q[i]
            ops.LossChannel(before**i) | q[i]
        ops.Interferometer(create_haar_unitary(len(q), seed)) | q
        for i, mode in enumerate(q):
            ops.LossChannel(after**i) | mode

    return apply_gates


def compute_reference_table(n_modes, apply_gates, cutoff=9):
    return cvp.final_state(
        build_program(n_modes, apply_gates), backend=REFERENCE_ENGINE
    ).all_fock_probs(cutoff=cutoff)


def create_squeezed_photon_builder(r):
    def apply_gates(q):
        ops.Fock(1) | q[0]
        ops.Sgate(r) | q[0]
        ops.Coherent(0.5) | q[1]
        ops.Interferometer(create_haar_unitary(3)) | q

    return apply_gates


CASES = {
    "pure": (create_gaussian_builder(), create_gaussian_builder(r=0.49)),
    "displaced": (create_gaussian_builder(shift=0.4), create_gaussian_builder(shift=0.44)),
    "lossy": (
        create_gaussian_builder(shift=0.3, transmission=0.7),
        create_gaussian_builder(shift=0.3, transmission=0.77),
    ),
    "thermal": (
        create_gaussian_builder(r=0.3, transmission=0.8, thermal_photons=0.4),
        create_gaussian_builder(r=0.3, transmission=0.8, thermal_photons=0.55),
    ),
    "classical": (
        create_gaussian_builder(r=0, shift=0.5, transmission=0.7, thermal_photons=0.4),
        create_gaussian_builder(r=0, shift=0.5, transmission=0.7, thermal_photons=0.5),
    ),
    "single photons": (create_fock_builder(1, 1, 1), create_fock_builder(1, 1, 1, after=0.98)),
    "bunches": (create_fock_builder(3, 0, 2), create_fock_builder(3, 0, 2, before=0.98)),
    "loss at the inputs": (
        create_fock_builder(1, 2, 1, before=0.7),
        create_fock_builder(1, 2, 1, before=0.75),
    ),
    "loss everywhere": (
        create_fock_builder(2, 1, 1, before=0.8, after=0.7),
        create_fock_builder(2, 1, 1, before=0.8, after=0.74),
    ),
    "squeezed photon": (create_squeezed_photon_builder(0.3), create_squeezed_photon_builder(0.35)),
}
