"""Random programs on every engine and on `Expectation`, against a dense density matrix.

Set DIFFERENTIAL_SEEDS=0:3000 for a long run. An engine may reject a program, but `native` may not.
Sample means are tested at 5.5 standard errors, a level of 4e-8 each.
"""

import os
from contextlib import nullcontext, suppress
from itertools import combinations_with_replacement

import numpy as np
import pytest
from dense_simulator import build_operators
from random_programs import NAMES, RandomProgram
from reference_operations import DETECTORS, SCALAR_OPERATIONS, STRUCTURED_OPERATIONS

import cvperceptron as cvp
from cvperceptron import sf

SEEDS = range(*map(int, os.environ.get("DIFFERENTIAL_SEEDS", f"0:{2 * len(NAMES)}").split(":")))
SHOTS, MAX_EDGE_PROBABILITY = 1000, 1e-3
pytestmark = pytest.mark.filterwarnings("ignore:The circuit consists of")


class Reference:
    """The reference results of one random program, at `sf.hbar`."""

    def __init__(self, case, args):
        self.case = case
        self.state, self.edge_probability = case.simulate(args)
        self.tolerance = 3e-4 + 30 * self.edge_probability
        operators = build_operators(case.cutoff)
        self.operators = {name: operators[name] * sf.hbar**0.5 for name in "qp"}
        self.operators["n"] = operators["n"]

    def compute_moments(self, factors):
        """Return the means and the symmetrised covariance of (mode, matrix) observables."""
        means = np.array([self.state.compute_expectation(factor) for factor in factors])
        products = np.empty((len(factors), len(factors)))
        for i, j in combinations_with_replacement(range(len(factors)), 2):
            products[i, j] = products[j, i] = self.state.compute_expectation(factors[i], factors[j])
        return means, products - np.outer(means, means)

    def compute_outcome_moments(self):
        """Return the moments of the final detectors' outcomes, or of their real parts."""
        q, p, n = (self.operators[name] for name in "qpn")
        factors, noise = [], []
        for mode, name in self.case.final_detectors.items():
            angle = self.case.angles[mode]
            observables = {
                "MeasureHomodyne": np.cos(angle) * q + np.sin(angle) * p,
                "MeasureHeterodyne": q / (2 * sf.hbar) ** 0.5,
                "MeasureFock": n,
                "PhotonDetector": n,
                "MeasureThreshold": np.sign(n),
            }
            factors.append((mode, observables[name]))
            noise.append((name == "MeasureHeterodyne") / 4)
        means, covariance = self.compute_moments(factors)
        return means, covariance + np.diag(noise)

    def compute_observables(self, observables):
        products = ([(int(f[1]), self.operators[f[0]]) for f in o.split("*")] for o in observables)
        return np.array([self.state.compute_expectation(*factors) for factors in products])

    def assert_close(self, actual, expected, label, factor=1):
        np.testing.assert_allclose(actual, expected, 0, factor * self.tolerance, err_msg=label)


def suppress_unsupported_error(backend):
    return nullcontext() if backend == "native" else suppress(cvp.UnsupportedCircuitError)


def check_final_state(reference, program, backend):
    case = reference.case
    state = cvp.final_state(program, args=case.args, backend=backend)
    factors = [(mode, reference.operators[name]) for name in "qp" for mode in case.kept_modes]
    means, covariance = reference.compute_moments(factors)
    reference.assert_close(state.means(), means, f"means on {backend}")
    reference.assert_close(state.cov(), covariance, f"covariance on {backend}", 3)
    probability = reference.state.compute_probabilities().sum()
    density_count = sum(c.name == "MeasureHomodyne" and c.select is not None for c in case.commands)
    actual = state.probability * sf.hbar ** (density_count / 2)
    reference.assert_close(actual / probability, 1, f"probability on {backend}")
    modes = case.kept_modes[:2]
    tensor = reference.state.reset_modes(range(len(modes), case.mode_count)).tensor.squeeze()
    expected = tensor[(slice(3),) * tensor.ndim] / probability
    expected = expected.transpose(0, 2, 1, 3) if len(modes) == 2 else expected
    reference.assert_close(state.reduced_dm(modes, cutoff=3), expected, f"dm on {backend}")


def check_outcomes(reference, program, backend, args):
    sampler = cvp.Sampler(program, shots=SHOTS, args=args, backend=backend)
    means, covariance = reference.compute_outcome_moments()
    columns = [sampler.modes.index(mode) for mode in reference.case.final_detectors]
    shots = sampler.sample(seed=0, threads=1).real
    shots = shots.reshape(-1, *shots.shape[-2:])[-1][:, columns]
    assert_sample_means(shots, means, covariance, reference.tolerance, f"shots on {backend}")
    actual_means, actual_covariance = sampler.moments()
    if actual_means.ndim == 2:
        actual_means, actual_covariance = actual_means[-1], actual_covariance[-1]
    reference.assert_close(actual_means[columns], means, f"outcome means on {backend}")
    actual_covariance = actual_covariance[np.ix_(columns, columns)]
    reference.assert_close(actual_covariance, covariance, f"outcome covariance on {backend}", 5)


def assert_sample_means(shots, means, covariance, tolerance, label):
    # The second term covers the Poisson tail of rare counts.
    bound = 5.5 * np.sqrt(np.diag(covariance).clip(0) / len(shots)) + 15 / len(shots) + tolerance
    assert (abs(shots.mean(axis=0) - means) < bound).all(), label


def check_expectation(reference, program):
    case, step = reference.case, 1e-7
    last = case.kept_modes[-1]
    observables = ["q0", f"p{last}", f"n{last}", f"p0*n{last}" if last else "q0*q0"]
    weights = case.rng.uniform(-1, 1, len(observables))
    values, gradient = cvp.Expectation(program, observables).value_and_grad(case.args, weights)
    reference.assert_close(values, reference.compute_observables(observables), "Expectation", 3)
    if case.args:
        direction = dict(zip(case.args, case.rng.uniform(-1, 1, len(case.args)), strict=True))
        moved = Reference(case, {n: value + step * direction[n] for n, value in case.args.items()})
        change = moved.compute_observables(observables) - reference.compute_observables(observables)
        actual = sum(gradient[name] * component for name, component in direction.items())
        reference.assert_close(actual, weights @ change / step, "gradient", 30)


@pytest.mark.parametrize("seed", SEEDS)
def test_engines_match_dense_simulator(seed, monkeypatch):
    monkeypatch.setattr(sf, "hbar", [2, 1.7][seed % 3 == 0])
    case = RandomProgram(seed)
    reference = Reference(case, case.args)
    if reference.edge_probability > MAX_EDGE_PROBABILITY:
        pytest.skip("the program is too bright, or its herald too rare, for the reference")
    program, measured_program = case.build_program(), case.build_program(measure=True)
    for backend in cvp.backends.BACKENDS:
        if backend == "fock" and (seed % 10 or seed > 500 or case.mode_count > 2):
            continue  # SF's Fock backend takes seconds to minutes per program.
        with suppress_unsupported_error(backend):
            check_final_state(reference, program, backend)
        with suppress_unsupported_error(backend):
            batch = {name: [0.99 * value, value] for name, value in case.args.items()}
            args = batch if backend == "native" else case.args
            check_outcomes(reference, measured_program, backend, args)
    with suppress_unsupported_error("Expectation"):
        check_expectation(reference, program)


def test_reference_covers_every_instruction():
    assert {*SCALAR_OPERATIONS, *STRUCTURED_OPERATIONS, *DETECTORS, "New", "Del"} == set(NAMES)


def test_checks_reject_a_program_with_a_shifted_input():
    case = RandomProgram(0)
    reference, program = Reference(case, case.args), case.build_program()
    check_final_state(reference, program, "native")
    with program.context as q:
        sf.ops.Xgate(0.02) | q[0]
    with pytest.raises(AssertionError, match="means on native"):
        check_final_state(reference, program, "native")
    with pytest.raises(AssertionError, match="Expectation"):
        check_expectation(reference, program)
    shots = np.random.default_rng(0).normal(0.35, 1, (SHOTS, 1))
    with pytest.raises(AssertionError, match="control"):
        assert_sample_means(shots, [0], [[1]], reference.tolerance, "control")
