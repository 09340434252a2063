"""The JSON summary, error-threshold statement and figure of a perceptron run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cvperceptron import theory
from cvperceptron.models.estimate import Estimate
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support.types import Floats

_MAX_HISTOGRAM_SHOTS = 100_000
_VERDICT_TEXT = {True: "yes", False: "no", None: "too close to tell; take more shots"}


def summarize_run(model: Perceptron, result: Estimate, epsilon: float) -> dict[str, Any]:
    """Return the JSON entries of a run, with the capacity of eq. 23 at the effective width."""
    is_gaussian = model.encoding is None and not model.noise.phase_jitter
    sigma = model.effective_sigma
    return {
        "load": len(result.rate) / len(model.weights),
        "capacity": theory.capacity(kappa=model.kappa, sigma=sigma, epsilon=epsilon)
        if is_gaussian
        else None,
        "epsilon": epsilon,
        "meets_epsilon": result.meets(epsilon),
        **result.to_dict(),
    }


def format_verdict(result: Estimate, epsilon: float) -> str:
    """Return a sentence that states whether every success probability reaches 1 - ε."""
    return (
        f"Every pattern meets 1 − ε = {1 - epsilon:.12g}: {_VERDICT_TEXT[result.meets(epsilon)]} "
        f"(lowest sampled R {result.rate.min():.4f})."
    )


def write_figure(
    path: Path,
    model: Perceptron,
    data: tuple[Floats, Floats],
    results: Mapping[str, Estimate],
    *,
    epsilon: float,
    seed: int,
    overwrite: bool,
) -> None:
    """Plot `results`, whose last entry is that of `model` on the (patterns, labels) `data`."""
    from matplotlib import pyplot

    from cvperceptron import plot

    result = list(results.values())[-1]
    pattern, label = (values[result.analytic.argmin()] for values in data)
    shots = min(result.shots, _MAX_HISTOGRAM_SHOTS)
    outcomes = model.sample(pattern, shots=shots, seed=seed, backend=result.backend)
    figure = plot.overview(outcomes, model, pattern, label, results, epsilon=epsilon)
    plot.save(figure, path, overwrite=overwrite)
    pyplot.close(figure)
