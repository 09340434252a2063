"""Time-domain programs on `cvp.Engine`, and their cropped samples and emitted state."""

import numpy as np
import pytest

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops


def build_delay_line(amplitudes, angles):
    """Return a program whose displaced squeezed pulses may pass a loop of one bin."""
    program = sf.TDMProgram(2)
    with program.context(amplitudes, angles) as (p, q):
        ops.Sgate(1) | q[1]
        ops.Dgate(p[0]) | q[1]
        ops.BSgate(p[1]) | (q[0], q[1])
        ops.MeasureX | q[0]
    return program


@pytest.mark.parametrize(
    ("options", "unrolled_shots"),
    [({"shots": 3}, 0), ({"shots": 3, "crop": True}, 0), ({"space_unroll": True}, 0), ({}, 2)],
)
def test_samples_match_sf(options, unrolled_shots):
    results = []
    for engine in (cvp.Engine("gaussian", seed=0), sf.Engine("gaussian")):
        program = build_delay_line([1e4, 2e4, 3e4, 4e4], [0, 0.3, 0.6, 0.9])
        if unrolled_shots:
            program.unroll(shots=unrolled_shots)
        if options.get("space_unroll") and isinstance(engine, sf.Engine):
            options = {}  # SF cannot reshape the samples of a space-unrolled program.
        results.append(
            engine.run(program, compile_options={"warn_connected": False}, modes=[], **options)
        )
    ours, expected = results
    np.testing.assert_allclose(ours.samples, expected.samples, atol=20)
    np.testing.assert_allclose(ours.samples_dict[0], expected.samples_dict[0], atol=20)


def test_move_vac_modes_aligns_consecutive_shots():
    program = build_delay_line([1e4, 2e4, 3e4], [0, 0, 0])
    samples = cvp.Engine("gaussian", seed=0).run(program, shots=3).samples
    aligned = sf.tdm.move_vac_modes(samples, program.N, crop=True)
    np.testing.assert_allclose(aligned, [[[2e4, 4e4, 6e4]]] * 2, atol=20)


@pytest.mark.parametrize("crop", [False, True])
def test_emitted_state_matches_sf_space_unrolled_state(crop):
    program = build_delay_line([1, 2, 3, 4], [0, 0.3, 0.6, 0.9])
    options = {"shots": None, "space_unroll": True, "crop": crop}
    states = [
        cvp.Engine("gaussian").run(program, **options).state,
        cvp.final_state(program, emitted=True, crop=crop),
        cvp.final_state(cvp.backends.lowering.to_circuit(program), emitted=True, crop=crop),
    ]
    sampler = cvp.Sampler(program, crop=crop)
    assert cvp.sample(program, shots=5, crop=crop).shape == (5, 1, 4 - crop)
    expected = sf.Engine("gaussian").run(program, **options).state
    np.testing.assert_allclose(sampler.moments()[0], expected.means()[: 4 - crop], atol=1e-12)
    for state in states:
        np.testing.assert_allclose(state.cov(), expected.cov(), atol=1e-12)
        np.testing.assert_allclose(state.means(), expected.means(), atol=1e-12)


def test_time_bin_options_require_time_domain_program():
    program = sf.Program(1)
    with program.context as q:
        ops.MeasureX | q
    with pytest.raises(ValueError, match="crop=True requires a TDMProgram"):
        cvp.sample(program, crop=True)
    with pytest.raises(ValueError, match="emitted=True requires a TDMProgram"):
        cvp.final_state(program, emitted=True)
