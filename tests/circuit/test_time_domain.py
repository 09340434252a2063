"""Unrolled and compiled `TDMProgram`s, compared with SF's Gaussian backend."""

from types import SimpleNamespace

import numpy as np
import pytest

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops


def build_loop(n_modes=2, detector=None):
    program = sf.TDMProgram(N=n_modes)
    with program.context([0.2, 0.4, 0.6, 0.8]) as (p, q):
        ops.Sgate(p[0]) | q[-1]
        ops.BSgate() | (q[0], q[-1])
        if detector:
            detector | q[0]
    return program


def compute_sf_covariance(program):
    return sf.Engine("gaussian").run(program).state.cov()


def compile_program(program):
    return program.compile(compiler="gaussian", warn_connected=False)


def test_final_state_of_space_unrolled_program_has_one_mode_per_bin():
    program = build_loop()
    program.space_unroll()
    state = cvp.final_state(program)
    photons = [state.mean_photon(mode)[0] for mode in range(state.num_modes)]
    assert photons == pytest.approx([0.020, 0.095, 0.250, 0.519], abs=1e-3)


@pytest.mark.parametrize("n_modes", [2, 3])
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(("method", "shots"), [("space_unroll", 1), ("unroll", 1), ("unroll", 2)])
def test_final_state_of_unrolled_program_matches_sf(method, shots, is_compiled, n_modes):
    program = build_loop(n_modes)
    getattr(program, method)(shots)
    program = compile_program(program) if is_compiled else program
    actual = cvp.final_state(program).cov()
    np.testing.assert_allclose(actual, compute_sf_covariance(program), atol=1e-12)


def test_roll_restores_looped_program():
    program = build_loop()
    program.space_unroll()
    program.roll()
    np.testing.assert_allclose(cvp.final_state(program).cov(), cvp.final_state(build_loop()).cov())


def test_space_unroll_preserves_sample_shape_and_moments():
    program = build_loop(detector=ops.MeasureHomodyne(0.0))
    expected = cvp.Sampler(program).moments()[1]
    program.space_unroll()
    assert cvp.sample(program, shots=3, seed=0).shape == (3, 1, 4)
    np.testing.assert_allclose(cvp.Sampler(program).moments()[1], expected)


def test_save_writes_space_unrolled_program_with_all_modes():
    program = build_loop()
    program.space_unroll()
    cvp.save(program, "a.xbb")
    actual = cvp.final_state(cvp.load("a.xbb"), modes=range(4)).cov()
    np.testing.assert_allclose(actual, compute_sf_covariance(program), atol=1e-12)


def test_compiled_program_keeps_realistic_loss():
    program = build_loop(detector=ops.MeasureFock())
    lossless = cvp.Sampler(program).moments()[0].ravel()
    certificate = {"common_efficiency": 0.5, "loop_efficiencies": [1.0]}
    certificate["relative_channel_efficiencies"] = [0.9, 0.8, 0.7, 0.6] * 4
    compiled = compile_program(program)
    # This is the step that `compile(device=..., realistic_loss=True)` adds.
    sf.compilers.Borealis().add_loss(compiled, SimpleNamespace(certificate=certificate))
    actual = cvp.Sampler(compiled).moments()[0].ravel()
    np.testing.assert_allclose(actual, lossless * 0.5 * [0.9, 0.8, 0.7, 0.6])


def test_from_program_rejects_unrolling_that_loses_time_bins():
    program = build_loop(detector=ops.MeasureHomodyne(0.0))
    program.unroll()
    with pytest.raises(cvp.UnsupportedCircuitError, match="compile it first"):
        cvp.sample(compile_program(program))
    program = build_loop()
    program.space_unroll(shots=2)
    with pytest.raises(cvp.UnsupportedCircuitError, match=r"space_unroll\(shots=2\)"):
        cvp.final_state(program)
