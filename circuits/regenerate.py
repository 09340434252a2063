"""`python circuits/regenerate.py [DIRECTORY]` rewrites the examples, diagrams and README."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import pyplot
from tabulate import tabulate

import cvperceptron as cvp
from cvperceptron.circuit import Circuit, Gate
from cvperceptron.circuit.from_sf import from_program
from cvperceptron.circuit.gates import Options
from cvperceptron.circuit.passes import unroll_time_bins
from cvperceptron.circuit.to_sf import to_program
from cvperceptron.plot import style


class Example(NamedTuple):
    """With several patterns, the file is a template that takes each of them."""

    file: str
    description: str
    model: cvp.Perceptron
    patterns: list[list[int]]
    labels: list[int]
    target: str = "sf"


FOUR = cvp.Perceptron([0.8, -1.2, 1.0, 0.9], sigma=0.5)
PASSIVE = FOUR.replace(layout="passive")
LOSSY = FOUR.replace(noise=cvp.Noise(gate_efficiency=0.9, detector_efficiency=0.85))
ONE = [[1, 1, 1, 1]], [1]
AND, OR = cvp.Perceptron([1, 1, -1], sigma=0.25), cvp.Perceptron([1, 1, 1], sigma=0.25)
BITS = [[-1, -1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, 1]]

EXAMPLES = [
    Example("fig2.xbb", "The chain layout is the circuit of the paper's Fig. 2.", FOUR, *ONE),
    Example("fig2.xir", "This is the same circuit in the XIR format.", FOUR, *ONE),
    Example(
        "tree.xbb",
        "The tree layout gives the same outcome distribution in logarithmic depth.",
        FOUR.replace(layout="tree"),
        *ONE,
    ),
    Example(
        "passive.xbb",
        "The passive layout gives the same outcome distribution with beam splitters.",
        PASSIVE,
        *ONE,
    ),
    Example(
        "time-domain.xbb",
        "The passive layout runs on one fibre loop. Each line is a pulse, and line 1 is what the "
        "loop held before. The last bin gives the outcome, and "
        "[time-domain.schedule.csv](time-domain.schedule.csv) lists the settings.",
        PASSIVE,
        *ONE,
        "time-domain",
    ),
    Example(
        "lossy.xbb",
        "This is Fig. 2 with an efficiency of 90% for each CX gate and 85% for the detector.",
        LOSSY,
        *ONE,
    ),
    Example(
        "and.xbb",
        "This perceptron computes the AND of x0 and x1. The constant input x2 = 1 adds a bias.",
        AND,
        BITS,
        [-1, -1, -1, 1],
    ),
    Example(
        "or.xbb",
        "This perceptron computes the OR of x0 and x1. The constant input x2 = 1 adds a bias.",
        OR,
        BITS,
        [-1, 1, 1, 1],
    ),
    Example(
        "xor.xbb",
        "No weights compute XOR, so at most three of its four patterns can be classified "
        "correctly. These are the weights of OR, which reach that maximum.",
        OR,
        BITS,
        [-1, 1, 1, -1],
    ),
]


def build_mesh(n_modes: int) -> list[Gate]:
    """Layers of beam splitters between neighbours, at arbitrary settings."""
    pairs = [(m, m + 1) for layer in range(n_modes) for m in range(layer % 2, n_modes - 1, 2)]
    return [
        Gate("BSgate", pair, (round(0.5 + 0.37 * i % 0.6, 2), round(1.3 * i % 3, 2)))
        for i, pair in enumerate(pairs)
    ]


def build_counting_circuit(n_modes: int, sources: list[Gate]) -> Circuit:
    gates = *sources, *build_mesh(n_modes), Gate("MeasureFock", tuple(range(n_modes)))
    return Circuit(n_modes, gates, hbar=2)


CAT = (
    Gate("Sgate", (0,), (0.7,)),
    Gate("BSgate", (0, 1), (0.3,)),
    Gate("MeasureFock", (1,), options=Options(select=1)),
    Gate("MeasureHomodyne", (0,), (np.pi / 2,)),
)
COUNTING = {
    "boson-sampling.xbb": (
        "Three single photons enter an interferometer of five modes.",
        build_counting_circuit(5, [Gate("Fock", (m,), (1,)) for m in (0, 2, 4)]),
    ),
    "gaussian-boson-sampling.xbb": (
        "Four squeezed modes enter an interferometer, so the total photon number is even.",
        build_counting_circuit(4, [Gate("Sgate", (m,), (0.6,)) for m in range(4)]),
    ),
    "heralded-cat.xbb": (
        "Subtracting a photon from squeezed light leaves a small odd cat state. The last detector "
        "measures the quadrature p, whose density has two peaks and is zero at p = 0.",
        Circuit(2, CAT, hbar=2),
    ),
}

INTRODUCTION = """\
# Ready-made circuits

This directory holds small example programs. Both `cvperceptron run` and Strawberry Fields run them.

```sh
cvperceptron run circuits/fig2.xbb --shots 1e5
cvperceptron run circuits/and.xbb --pattern 1,-1,1
python circuits/regenerate.py    # rewrites this directory, this page included
```

A perceptron's outcome s is the last raw outcome of its program times the factor in the table. It
is normally distributed, with the mean and standard deviation (Std) below. σ is the width of each
input state. A shot is correct if s has the sign of the label, and the last column gives the
probability of that. These values are predicted from the weights. [expected.json](expected.json)
holds them unrounded, and the tests compare each file's shots with them.
[docs/exports.md](../docs/exports.md) describes the formats.
"""
HEADERS = ("File", "Weights", "σ", "Factor", "Pattern", "Label", "Mean", "Std", "Right")


def save_diagram(circuit: Circuit, path: Path) -> None:
    ax = cvp.plot.circuit(circuit)
    style.save(ax, path.with_suffix(".svg"), overwrite=True)
    pyplot.close(ax.figure)


def write_example(example: Example, directory: Path) -> list[dict[str, Any]]:
    """Write one example and its drawing, and return what to expect for each pattern."""
    file, _, model, patterns, labels, target = example
    path = directory / file
    circuit = model.circuit(patterns[0] if len(patterns) == 1 else None)
    factor = cvp.save(circuit, path, target=target, name=path.stem, overwrite=True).factor
    save_diagram(
        circuit if target == "sf" else unroll_time_bins(from_program(cvp.load(path))), path
    )
    std = model.effective_sigma * (model.gains @ model.gains) ** 0.5
    return [
        {"factor": factor, "pattern": x, "label": label, "mean": model.gains @ x, "std": std}
        | {"right": model.odds(x, label)[0, 2]}
        for x, label in zip(patterns, labels, strict=True)
    ]


def write_counting(file: str, directory: Path) -> dict[str, Any]:
    """Write one circuit with counters and its drawing, and return what to expect of it."""
    path, circuit = directory / file, COUNTING[file][1]
    cvp.save(to_program(circuit), path, name=path.stem.replace("-", "_"), overwrite=True)
    save_diagram(circuit, path)
    state = cvp.final_state(replace(circuit, gates=circuit.gates[:-1]))
    if circuit.gates[-1].name == "MeasureHomodyne":
        return {"herald": state.probability, "variance": state.quad_expectation(0, np.pi / 2)[1]}
    probabilities = dict(np.ndenumerate(state.all_fock_probs(cutoff=5)))
    most_probable = sorted(probabilities, key=lambda pattern: -round(probabilities[pattern], 9))[:5]
    return {
        "patterns": {
            "".join(map(str, pattern)): probabilities[pattern] for pattern in most_probable
        }
    }


def format_section(file: str, text: str) -> str:
    return f"## {file}\n\n{text}\n\n![{file}]({Path(file).stem}.svg)\n"


def format_counting_section(file: str, expected: dict[str, Any]) -> str:
    if "patterns" in expected:
        listed = ", ".join(f"{key} ({value:.4f})" for key, value in expected["patterns"].items())
        facts = f"The most probable patterns are {listed}."
    else:
        facts = "The herald has probability {herald:.4f}, and p has variance {variance:.4f}."
    return format_section(file, f"{COUNTING[file][0]}\n{facts.format(**expected)}")


def format_readme(expected: dict[str, list[dict[str, Any]]], counting: dict[str, Any]) -> str:
    rows, sections = [], []
    for file, description, model, *_ in EXAMPLES:
        weights = ", ".join(f"{w:g}" for w in model.weights)
        head = [f"[{file}]({file})", weights, model.sigma, f"{expected[file][0]['factor']:.4f}"]
        for case in expected[file]:
            inputs = ", ".join(map(str, case["pattern"])), f"{case['label']:+}"
            rows.append([*head, *inputs, *(f"{case[k]:.4f}" for k in ("mean", "std", "right"))])
            head = [""] * len(head)
        sections.append(format_section(file, description))
    sections += [format_counting_section(file, result) for file, result in counting.items()]
    links = ", ".join(f"[{file}]({file})" for file in counting)
    others = (
        f"Three more programs count photons ([docs/counting.md](../docs/counting.md)): {links}.\n"
    )
    table = tabulate(rows, HEADERS, "github", disable_numparse=True)
    return "\n".join([INTRODUCTION, f"{table}\n", others, *sections])


def main(directory: Path) -> None:
    expected = {example.file: write_example(example, directory) for example in EXAMPLES}
    counting = {file: write_counting(file, directory) for file in COUNTING}
    stored = json.dumps({"version": 1, "examples": expected, "counting": counting}, indent=1) + "\n"
    (directory / "expected.json").write_text(stored, encoding="utf-8")
    (directory / "README.md").write_text(format_readme(expected, counting), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
