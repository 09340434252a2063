"""The backend `fock`, in which SF applies the gates, against `native-fock`."""

import numpy as np
import pytest
from support import build_program, matches_distribution

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops


def append_lossy_layers(q):
    ops.Fock(1) | q[0]
    ops.Coherent(0.3, 0.3) | q[1]
    for _ in range(3):
        ops.BSgate(0.7, 0.2) | q
        ops.Kgate(0.4) | q[0]
        ops.LossChannel(0.8) | q[0]
        ops.LossChannel(0.9) | q[1]


def append_thermal_layers(q):
    ops.DensityMatrix(np.diag([0.3, 0.7])) | q[0]
    for _ in range(3):
        ops.ThermalLossChannel(0.9, 0.1) | q[0]
        ops.Kgate(0.4) | q[0]
        ops.Dgate(0.1) | q[0]


def append_counting_herald(q):
    ops.S2gate(0.3) | q
    ops.Vgate(0.05) | q[1]
    ops.MeasureFock(select=2) | q[0]


def append_heterodyne_herald(q):
    ops.Fock(1) | q[0]
    ops.BSgate(0.5) | q
    ops.MeasureHeterodyne(select=0.3 + 0.2j) | q[0]


@pytest.mark.parametrize(
    ("n_modes", "build"),
    [
        (2, append_lossy_layers),
        (1, append_thermal_layers),
        (2, append_counting_herald),
        (2, append_heterodyne_herald),
    ],
)
def test_final_state_matches_native_engine(n_modes, build, hbar):
    native, reference = (
        cvp.final_state(build_program(n_modes, build), backend=b) for b in ("native-fock", "fock")
    )
    assert reference.details["lost_norm"] < 1e-8
    assert reference.probability == pytest.approx(native.probability, rel=1e-6)
    assert reference.dm(cutoff=5) == pytest.approx(native.dm(cutoff=5), abs=1e-5)


def test_sample_matches_native_engine():
    def build(q):
        append_lossy_layers(q)
        ops.MeasureThreshold() | q[0]
        ops.MeasureX | q[1]

    native, reference = (
        cvp.sample(build_program(2, build), shots=20_000, seed=seed, backend=backend) @ [3, 1]
        for seed, backend in enumerate(["native-fock", "fock"])
    )
    assert matches_distribution(reference, native)
    assert not matches_distribution(reference + 0.25, native)


def test_impossible_herald_error_recommends_no_backend():
    circuit = build_program(1, lambda q: (ops.Sgate(0.2) | q[0], ops.MeasureFock(select=1) | q[0]))
    with pytest.raises(ValueError, match=r"impossible.*\)$"):
        cvp.final_state(circuit, backend="fock")
