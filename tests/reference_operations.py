"""Each operation of the gate table as steps of `dense_simulator`, from SF's documented formulas.

Parameters are at hbar = 1. A new entry of the gate table needs an entry in one table here.
"""

import math

import numpy as np
from dense_simulator import compute_coherent_ket, compute_wavefunctions
from scipy.optimize import brentq
from scipy.stats import binom, poisson

QUARTER_TURN = np.pi / 2


def exponentiate_generator(generator, factor=1.0):
    """Return the steps of the gate exp(i factor t generator), as a function of its modes and t."""
    return lambda modes, t: [("apply_exponential", modes, generator, factor * t)]


rotate_mode = exponentiate_generator("n")


def add_phase(gate, factor):
    """Return `gate` with a phase argument, which rotates its last mode by `factor` times that."""
    return lambda modes, t, phi: [
        *rotate_mode(modes[-1:], -factor * phi),
        *gate(modes, t),
        *rotate_mode(modes[-1:], factor * phi),
    ]


displace_mode = add_phase(exponentiate_generator("p", -(2**0.5)), 1)
squeeze_mode = add_phase(exponentiate_generator("qp+pq", 0.5), 0.5)
mix_modes = add_phase(exponentiate_generator("p⊗q-q⊗p"), 1)


def invert_steps(steps):
    return [(*step[:-1], -step[-1]) for step in reversed(steps)]


def build_mach_zehnder(modes, external_phase, first_phase, second_phase):
    splitter = mix_modes(modes, np.pi / 4, QUARTER_TURN)
    arms = rotate_mode(modes[:1], first_phase) + rotate_mode(modes[1:], second_phase)
    return rotate_mode(modes[:1], external_phase) + splitter + arms + splitter


def build_thermal_loss(modes, transmission, photons):
    noise = [("add_noise", modes, name, (1 - transmission) * photons) for name in "qp"]
    return [("apply_loss", modes, transmission), *noise]


def build_measured_squeezer(modes, r, phi, ancilla_squeezing, efficiency):
    angle, reflectivity = phi / 2 + QUARTER_TURN * (r < 0), 1 - np.exp(-2 * abs(r))
    return [
        *rotate_mode(modes, -angle),
        *squeeze_mode(modes, abs(r), 0),
        ("add_noise", modes, "q", reflectivity * np.exp(-2 * ancilla_squeezing) / 2),
        ("add_noise", modes, "p", reflectivity / (1 - reflectivity) * (1 / efficiency - 1) / 2),
        *rotate_mode(modes, angle),
    ]


def prepare_from_vacuum(gate):
    return lambda modes, *params: [("reset_modes", modes), *gate(modes, *params)]


SCALAR_OPERATIONS = {
    "Dgate": displace_mode,
    "Xgate": exponentiate_generator("p", -1),
    "Zgate": exponentiate_generator("q"),
    "Sgate": squeeze_mode,
    "Rgate": rotate_mode,
    "Pgate": exponentiate_generator("q²", 1 / 2),
    "Fouriergate": lambda modes: rotate_mode(modes, QUARTER_TURN),
    "BSgate": mix_modes,
    "S2gate": add_phase(exponentiate_generator("p⊗q+q⊗p", -1), 1),
    "CXgate": exponentiate_generator("q⊗p", -1),
    "CZgate": exponentiate_generator("q⊗q"),
    "MZgate": lambda modes, inner, outer: build_mach_zehnder(modes, outer, inner, 0),
    "sMZgate": lambda modes, *phases: build_mach_zehnder(
        modes, 0, *np.subtract(phases, QUARTER_TURN)
    ),
    "Kgate": exponentiate_generator("n²"),
    "CKgate": exponentiate_generator("n⊗n"),
    "Vgate": exponentiate_generator("q³", 1 / 3),
    "LossChannel": lambda modes, transmission: [("apply_loss", modes, transmission)],
    "ThermalLossChannel": build_thermal_loss,
    "MSgate": build_measured_squeezer,
    "Vacuum": prepare_from_vacuum(lambda modes: []),
    "Coherent": prepare_from_vacuum(displace_mode),
    "Squeezed": prepare_from_vacuum(squeeze_mode),
    "DisplacedSqueezed": prepare_from_vacuum(
        lambda modes, *params: squeeze_mode(modes, *params[2:]) + displace_mode(modes, *params[:2])
    ),
    "PhotonSource": lambda modes, brightness: [
        *prepare_ket(modes, np.array([0, 1.0])),
        ("apply_loss", modes, brightness),
    ],
    "Thermal": lambda modes, photons: build_thermal_loss(modes, 0, photons),
}
"""Functions from modes and numeric parameters to steps.

The dense simulator has no internal modes, so `internal_modes.py` is the reference for the other
parameters of `PhotonSource`.
"""


def draw_unitary(rng, modes):
    """Return a diagonal, permutation, real or general unitary, and its steps."""
    matrix, steps = np.eye(len(modes), dtype=complex), []
    structure = rng.choice(["identity", "diagonal", "permutation", "real", "general"])
    for _ in range(len(modes) - 1 if structure in ("permutation", "real", "general") else 0):
        pair = rng.choice(len(modes), 2, replace=False)
        theta = QUARTER_TURN if structure == "permutation" else rng.uniform(-2, 2)
        phi = rng.uniform(-3, 3) if structure == "general" else 0
        cos, reflection = np.cos(theta).round(15), np.sin(theta) * np.exp(1j * phi)
        matrix[pair] = np.array([[cos, -reflection.conj()], [reflection, cos]]) @ matrix[pair]
        steps += mix_modes([modes[i] for i in pair], theta, phi)
    for index, mode in enumerate(modes if structure in ("diagonal", "general") else ()):
        matrix[index] *= np.exp(1j * (phase := rng.uniform(-3, 3)))
        steps += rotate_mode([mode], phase)
    return matrix, steps


def draw_spectrum(rng, size, low, high):
    """Return values that are often equal to each other or to `low`."""
    return rng.choice([low, *rng.uniform(low, high, 2)], size)


def draw_product(rng, modes, values, gate):
    """Return two unitaries, and the steps of the first, `gate` at each value, and the second."""
    (first, before), (second, after) = draw_unitary(rng, modes), draw_unitary(rng, modes)
    middle = [s for mode, value in zip(modes, values, strict=True) for s in gate([mode], value)]
    return first, second, before + middle + after


def draw_symplectic(rng, modes, cutoff):
    r = draw_spectrum(rng, len(modes), 0, cutoff / 70)
    *unitaries, steps = draw_product(rng, modes, r, lambda m, value: squeeze_mode(m, value, 0))
    first, second = (np.block([[u.real, -u.imag], [u.imag, u.real]]) for u in unitaries)
    return [second * np.exp([*-r, *r]) @ first], steps


def draw_interferometer(rng, modes, cutoff):
    matrix, steps = draw_unitary(rng, modes)
    return [matrix], steps


def draw_passive_channel(rng, modes, cutoff):
    transmissions = 1 - draw_spectrum(rng, len(modes), 0, 1)
    first, second, steps = draw_product(rng, modes, transmissions, SCALAR_OPERATIONS["LossChannel"])
    return [second * np.sqrt(transmissions) @ first], steps


def draw_gaussian_state(rng, modes, cutoff):
    (matrix,), steps = draw_symplectic(rng, modes, cutoff)
    photons = draw_spectrum(rng, len(modes), 0, cutoff / 200)
    q, p = rng.uniform(-0.3, 0.3, (2, len(modes))) * rng.integers(2)
    for index, mode in enumerate(modes):
        steps = build_thermal_loss([mode], 0, photons[index]) + steps
        steps += SCALAR_OPERATIONS["Xgate"]([mode], q[index])
        steps += SCALAR_OPERATIONS["Zgate"]([mode], p[index])
    return [matrix * np.tile(photons + 0.5, 2) @ matrix.T, np.concatenate([q, p])], steps


def draw_graph(rng, modes, cutoff):
    """Draw the state exp(c a†A a† / 2)|0⟩, where c sets the mean photon number."""
    (unitary, steps), photons = draw_unitary(rng, modes), cutoff / 500
    values = np.append(draw_spectrum(rng, len(modes) - 1, 0, 1), 1)
    scale = brentq(lambda c: np.mean(1 / (1 - (c * values) ** 2) - 1) - photons, 0, 0.99)
    for mode, value in zip(modes, values, strict=True):
        steps = squeeze_mode([mode], -np.arctanh(scale * value), 0) + steps
    return [1.5 * unitary * values @ unitary.T, photons], steps


def draw_bipartite_graph(rng, modes, cutoff):
    phase, photons = rng.choice([0, rng.uniform(-3, 3)]), cutoff / 400
    steps = SCALAR_OPERATIONS["S2gate"](modes, np.arcsinh(photons**0.5), phase)
    return [np.array([[1.5 * np.exp(1j * phase)]]), photons, True], steps


def prepare_ket(modes, ket):
    return [("prepare_mixture", modes, [ket / np.linalg.norm(ket)])]


def draw_fock_state(rng, modes, cutoff):
    count = int(rng.integers(3))
    return [count], prepare_ket(modes, np.eye(count + 1)[count])


def draw_cat_state(rng, modes, cutoff):
    size, phi, parity = rng.uniform(0.3, cutoff / 18), rng.uniform(-3, 3), rng.choice([0, 1, 0.4])
    plus, minus = (compute_coherent_ket(s * size * np.exp(1j * phi), cutoff) for s in (1, -1))
    return [size, phi, parity], prepare_ket(modes, plus + np.exp(1j * np.pi * parity) * minus)


def draw_gkp_state(rng, modes, cutoff):
    (theta, phi), epsilon = rng.uniform(0, 3, 2) * rng.integers(2), rng.uniform(12, 18) / cutoff
    weights = np.cos(theta / 2), np.exp(-1j * phi) * np.sin(theta / 2)
    ket = sum(weights[k % 2] * compute_wavefunctions(k * np.pi**0.5, cutoff) for k in range(-8, 9))
    return [[theta, phi], epsilon], prepare_ket(modes, ket * np.exp(-epsilon * np.arange(cutoff)))


def draw_kets(rng, count, mode_count):
    """Return `count` sparse or dense kets whose norms add up to 1."""
    shape = (count, *[3 if mode_count == 1 else 2] * mode_count)
    kets = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    kets *= abs(kets) >= rng.choice([0, np.median(abs(kets))])
    return kets / np.linalg.norm(kets)


def draw_ket(rng, modes, cutoff):
    (ket,) = draw_kets(rng, 1, len(modes))
    return [ket], prepare_ket(modes, ket)


def draw_density_matrix(rng, modes, cutoff):
    kets, count = draw_kets(rng, 2, len(modes)), len(modes)
    matrix = np.tensordot(kets, kets.conj(), (0, 0))
    axes = np.arange(2 * count).reshape(2, count).T.ravel()
    return [matrix.transpose(axes)], [("prepare_mixture", modes, kets)]


STRUCTURED_OPERATIONS = {
    "Interferometer": draw_interferometer,
    "GaussianTransform": draw_symplectic,
    "GraphEmbed": draw_graph,
    "BipartiteGraphEmbed": draw_bipartite_graph,
    "PassiveChannel": draw_passive_channel,
    "Gaussian": draw_gaussian_state,
    "Fock": draw_fock_state,
    "Catstate": draw_cat_state,
    "GKP": draw_gkp_state,
    "Ket": draw_ket,
    "DensityMatrix": draw_density_matrix,
}
"""Functions that draw the parameters of an operation together with its steps."""


def build_quadrature(count):
    """Return Gauss-Hermite nodes and weights for an integrand that includes its own exp(-x²)."""
    nodes, weights = np.polynomial.hermite.hermgauss(count)
    return list(zip(nodes, weights * np.exp(nodes**2), strict=True))


def list_homodyne_outcomes(cutoff, select, phi):
    nodes = build_quadrature(cutoff + 10) if select is None else [(select, 1)]
    phases = np.exp(-1j * phi * np.arange(cutoff))
    return [(x, [weight**0.5 * compute_wavefunctions(x, cutoff) * phases]) for x, weight in nodes]


def list_heterodyne_outcomes(cutoff, select):
    line = build_quadrature(12)
    plane = [(x + 1j * y, u * v) for x, u in line for y, v in line]
    nodes = plane if select is None else [(select, 1)]
    return [(z, [(w / np.pi) ** 0.5 * compute_coherent_ket(z, cutoff).conj()]) for z, w in nodes]


def list_count_outcomes(cutoff, select, dark_counts=0):
    rows = np.eye(cutoff)
    return [
        (n, [poisson.pmf(n - k, dark_counts) ** 0.5 * rows[k] for k in range(n + 1)])
        for n in (range(cutoff) if select is None else [select])
    ]


def list_click_outcomes(cutoff, select):
    outcomes = [(0, np.eye(cutoff)[:1]), (1, np.eye(cutoff)[1:])]
    return outcomes if select is None else [outcomes[select]]


def compute_detector_probabilities(count, cutoff, efficiency, dark_counts, bin_count):
    """Return P(count | n photons), by inclusion-exclusion over the bins without a click."""
    n = np.arange(cutoff)
    if bin_count is None:
        terms = (
            binom.pmf(k, n, efficiency) * poisson.pmf(count - k, dark_counts)
            for k in range(count + 1)
        )
        return sum(terms)
    total = 0
    for k in range(count + 1):
        fraction = 1 - (count - k) / bin_count
        no_event = (1 - efficiency * fraction) ** n * np.exp(-dark_counts * fraction)
        total = total + (-1) ** k * math.comb(count, k) * no_event
    return (math.comb(bin_count, count) * total).clip(0)


def list_detector_outcomes(cutoff, select, *params):
    counts = range(params[-1] + 1 if params[-1] else cutoff) if select is None else [select]
    roots = {n: compute_detector_probabilities(n, cutoff, *params) ** 0.5 for n in counts}
    return [(n, np.diag(root)) for n, root in roots.items()]


DETECTORS = {
    "MeasureHomodyne": list_homodyne_outcomes,
    "MeasureHeterodyne": list_heterodyne_outcomes,
    "MeasureFock": list_count_outcomes,
    "MeasureThreshold": list_click_outcomes,
    "PhotonDetector": list_detector_outcomes,
}
"""Functions that list each outcome with the bras ⟨k| of its POVM element Σ |k⟩⟨k|."""
