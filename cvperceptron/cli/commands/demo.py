"""`cvperceptron demo`: the paper's result, from training to shots, in one run."""

from dataclasses import replace
from typing import TYPE_CHECKING

from cvperceptron.cli import output

if TYPE_CHECKING:
    from cvperceptron import Estimate
    from cvperceptron.support.report import Table

N_MODES, SIGMA, KAPPA, EPSILON, SHOTS = 100, 0.3, 0.1, 0.05, 100_000
LOADS = {"below capacity": 0.7, "above capacity": 1.2}


def demo(
    figure: output.Figure = None,
    seed: output.Seed = 0,
    force: output.Force = False,
    as_json: output.Json = False,
) -> None:
    """Train below and above the quantum capacity, sample the circuits, and compare with Φ."""
    import cvperceptron as cvp
    from cvperceptron.cli import runs

    figure = figure or output.choose_figure_path("demo", overwrite=force)
    output.check_figure(figure, overwrite=force)
    capacity = cvp.theory.capacity(kappa=KAPPA, sigma=SIGMA, epsilon=EPSILON)
    classical = cvp.theory.capacity(kappa=KAPPA)
    text = [
        f"A perceptron of N = {N_MODES} modes with σ = {SIGMA} "
        f"({cvp.states.decibels(SIGMA):.1f} dB of squeezing), κ = {KAPPA} and ε = {EPSILON}.\n"
        f"Its capacity is α_c = {capacity:.3f} patterns per mode; "
        f"a classical one has {classical:.3f}."
    ]
    results, data = {}, {}
    for name, load in LOADS.items():
        patterns, labels = cvp.random_patterns(round(load * N_MODES), N_MODES, seed=seed)
        model = cvp.Perceptron(cvp.max_margin(patterns, labels).weights, sigma=SIGMA, kappa=KAPPA)
        result = results[name] = model.estimate(patterns, labels, shots=SHOTS, seed=seed)
        title = f"{name.capitalize()}: α = {load}, {len(labels)} patterns, {SHOTS:,} shots of each"
        text.append(f"{_build_excerpt(result, title)}\n{runs.format_verdict(result, EPSILON)}")
        data[name.replace(" ", "_")] = runs.summarize_run(model, result, EPSILON)

    runs.write_figure(
        figure, model, (patterns, labels), results, epsilon=EPSILON, seed=seed, overwrite=force
    )
    settings = {"n_modes": N_MODES, "sigma": SIGMA, "kappa": KAPPA, "figure": str(figure)}
    output.print_result("\n\n".join([*text, f"Wrote {figure}."]), settings | data, as_json=as_json)


def _build_excerpt(result: Estimate, title: str) -> Table:
    """Return the table rows of the five lowest distinct stabilities."""
    import numpy as np

    _, distinct = np.unique(result.stability.round(1), return_index=True)
    table = result.table()
    columns = {name: column[distinct[:5]] for name, column in table.columns.items()}
    return replace(table, title=title, columns=columns)
