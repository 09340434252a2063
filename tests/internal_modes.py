"""Imperfect photons in linear optics, by brute force over explicit internal modes."""

import itertools
import math
from collections import Counter, defaultdict

import numpy as np
from reference_operations import compute_detector_probabilities
from scipy.optimize import brentq


def list_emissions(index, brightness, indistinguishability, g2):
    """Return each emission as its probability and the (source, internal mode) of its photons."""
    pair = g2 and brentq(lambda p: 2 * p - g2 * (brightness + p) ** 2, 0, brightness, xtol=1e-16)
    common = indistinguishability**0.5
    firsts = [(common, "common"), (1 - common, f"first {index}")]
    emissions = [(1 - brightness, [])]
    for probability, label in firsts:
        emissions.append(((brightness - pair) * probability, [(index, label)]))
        emissions.append((pair * probability, [(index, label), (index, f"second {index}")]))
    return [emission for emission in emissions if emission[0]]


def compute_pattern_probabilities(transfer, sources):
    """Return {pattern: probability}. A source is a photon number or `PhotonSource` parameters."""
    transfer = np.asarray(transfer, complex)[:, : len(sources)]
    values, vectors = np.linalg.eigh(np.eye(len(sources)) - transfer.conj().T @ transfer)
    lost_rows = (vectors * np.sqrt(values.clip(0))).conj().T[values > 1e-13]
    isometry, result = np.vstack([transfer, lost_rows]), defaultdict(float)
    emissions = [
        [(1.0, [(j, "common")] * s)] if isinstance(s, int) else list_emissions(j, *s)
        for j, s in enumerate(sources)
    ]
    for choice in itertools.product(*emissions):
        photons = [photon for _, emitted in choice for photon in emitted]
        weight = math.prod(p for p, _ in choice) / count_permutations(photons)
        polynomial = {(): 1.0}
        for source, label in photons:
            product = defaultdict(complex)
            for monomial, coefficient in polynomial.items():
                for output, amplitude in enumerate(isometry[:, source]):
                    product[tuple(sorted([*monomial, (output, label)]))] += coefficient * amplitude
            polynomial = product
        for monomial, coefficient in polynomial.items():
            counts = Counter(output for output, _ in monomial)
            pattern = tuple(counts[output] for output in range(len(transfer)))
            result[pattern] += weight * abs(coefficient) ** 2 * count_permutations(monomial)
    return dict(result)


def count_permutations(photons):
    return math.prod(map(math.factorial, Counter(photons).values()))


def apply_detectors(probabilities, detectors, max_count=9):
    """Return the joint array of outcomes, for (efficiency, dark_counts, bin_count) per mode."""
    cutoff = 1 + max(map(max, probabilities))
    table = np.zeros([cutoff] * len(detectors))
    for pattern, probability in probabilities.items():
        table[pattern] = probability
    for detector in detectors:
        counts = range(1 + (detector[2] or max_count))
        response = [compute_detector_probabilities(n, cutoff, *detector) for n in counts]
        table = np.tensordot(table, response, (0, 1))
    return table
