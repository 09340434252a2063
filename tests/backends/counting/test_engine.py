"""Files, batches, seeds, errors and cancellation on `native-counting`."""

import _thread
import pickle
import threading

import numpy as np
import pytest
from counted import (
    ENGINE,
    create_fock_builder,
    create_gaussian_builder,
    measure_counts,
    passes_chi_square,
    passes_z_test,
    sample_circuit,
)
from scipy import stats
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops


def test_sample_x8_file_has_paired_photon_totals(tmp_path):
    lines = [f"S2gate(1.0, 0.0) | [{i}, {i + 4}]" for i in range(4)]
    for first in (0, 4):
        pairs = enumerate([0, 2, 1, 0, 2, 1], 1)
        lines += [
            f"MZgate({0.3 * k}, {0.7 * k}) | [{first + i}, {first + i + 1}]" for k, i in pairs
        ]
    lines += [f"Rgate(0.2) | {i}" for i in range(8)] + [f"MeasureFock() | {list(range(8))}"]
    (tmp_path / "x8.xbb").write_text(
        "name x8\nversion 1.0\ntarget X8_01 (shots=20)\n\n" + "\n".join(lines)
    )
    sampler = cvp.Sampler(cvp.load(tmp_path / "x8.xbb"), shots=3000)
    actual = sampler.sample(seed=0)
    assert (sampler.details["engine"], actual.dtype) == (ENGINE, np.int64)
    assert (actual[:, :4].sum(axis=1) == actual[:, 4:].sum(axis=1)).all()
    assert passes_chi_square(
        actual[:, :4].sum(axis=1), stats.nbinom(4, np.cosh(1) ** -2).pmf(range(40))
    )


def test_sample_parameter_batch_has_mean_of_each_row():
    sf_program = sf.Program(1)
    with sf_program.context as q:
        ops.Dgate(sf_program.params("a")) | q
        measure_counts(q)
    actual = cvp.sample(sf_program, args={"a": [0.0, 1.0, 3.0]}, shots=5000, seed=0, backend=ENGINE)
    assert not actual[0].any()
    assert passes_z_test(actual[1:, :, 0].T, [1, 9])


@pytest.mark.parametrize(
    "apply_gates", [create_gaussian_builder(r=0.7), create_fock_builder(*[1] * 10)]
)
def test_seed_determines_shots_across_threads_and_pickling(apply_gates):
    sampler = cvp.Sampler(
        build_program(16, lambda q: (apply_gates(q), measure_counts(q))), shots=6000
    )
    calls = []
    one = sampler.sample(seed=1, threads=1, progress=lambda *done: calls.append(done))
    assert len(calls) > 1
    assert calls[-1][0] == calls[-1][1]
    assert (pickle.loads(pickle.dumps(sampler)).sample(seed=1, threads=3) == one).all()
    bright = [{tuple(s) for s in shots if s.sum() > 9} for shots in (one, sampler.sample(seed=2))]
    assert len(bright[0] & bright[1]) < len(bright[0]) / 20


@pytest.mark.parametrize(
    ("n", "apply_gates", "message"),
    [
        (80, create_fock_builder(*[1] * 40), r"about [\d.,]+ days for 20,000 shot"),
        (100, create_gaussian_builder(r=1.0), "years for 20,000 shot"),
        (2, lambda q: ops.Kgate(0.1) | q[0], "Kgate is not supported; use backend='native'"),
        (2, lambda q: ops.Catstate(1) | q[0], "input Catstate is not supported"),
        (
            2,
            lambda q: (measure_counts(q[0]), ops.Rgate(q[0].par) | q[1]),
            "feed-forward into Rgate",
        ),
        (2, lambda q: (ops.Sgate(1) | q[0], ops.MeasureFock(select=1) | q[0]), "never happen"),
        (2, lambda q: ops.MeasureThreshold(select=1) | q[0], "never happen"),
        (
            2,
            lambda q: (
                ops.All(ops.Fock(1)) | q,
                ops.BSgate() | q,
                ops.MeasureThreshold(select=[1, 1]) | q,
            ),
            "never happen",
        ),
    ],
)
def test_sample_unsupported_circuit_raises_with_cause(n, apply_gates, message):
    with pytest.raises(ValueError, match=message):
        sample_circuit(n, apply_gates, measure_counts)


@pytest.mark.parametrize(
    "apply_gates", [create_fock_builder(*[1] * 45), create_gaussian_builder(r=1.0)]
)
def test_native_backend_rejects_sampling_above_time_limit(apply_gates):
    with pytest.raises(ValueError, match=r"native-counting: sampling would need .* (days|years)"):
        sample_circuit(90, apply_gates, measure_counts, backend="native")


@pytest.mark.usefixtures("sigint_handler")
def test_keyboard_interrupt_cancels_long_shots():
    sample_circuit(24, create_fock_builder(*[1] * 12), measure_counts, shots=1)
    sampler = cvp.Sampler(
        build_program(200, lambda q: (create_fock_builder(*[1] * 38)(q), measure_counts(q))),
        shots=2,
    )
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        sampler.sample(threads=2)


def test_moments_are_not_limited_by_sampling_cost():
    def apply_gates(q):
        ops.All(ops.Sgate(1.1)) | q
        ops.Interferometer(stats.unitary_group.rvs(50, random_state=1)) | q
        measure_counts(q)

    sampler = cvp.Sampler(build_program(50, apply_gates))
    assert sampler.moments()[0].sum() == pytest.approx(50 * np.sinh(1.1) ** 2)
    with pytest.raises(cvp.UnsupportedCircuitError, match="sampling would need"):
        sampler.sample()
