"""Scripts in the style of SF's tutorials, with `cvp.Engine` in place of `sf.Engine`.

Each script builds its program, runs it and reads the results, and all of that is timed. Both sides
run once before, so that neither time includes compiling a kernel.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import stats

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_time
from cvperceptron import sf
from cvperceptron.support.types import Floats

ops = sf.ops
type EngineType = Callable[..., cvp.Engine]
UNITARY = stats.unitary_group.rvs(4, random_state=0)
RUN_COUNT = SHOTS = 1000


def run_teleportation(engine_type: EngineType, backend: str) -> Floats:
    """Return the photon-number probabilities of a teleported coherent state."""
    program = sf.Program(3)
    with program.context as q:
        ops.Coherent(0.5, 0.4) | q[0]
        ops.Squeezed(-2 if backend == "gaussian" else -0.6) | q[1]
        ops.Squeezed(2 if backend == "gaussian" else 0.6) | q[2]
        ops.BSgate(np.pi / 4, np.pi) | (q[1], q[2])
        ops.BSgate(np.pi / 4, np.pi) | (q[0], q[1])
        ops.MeasureHomodyne(0, select=0.3) | q[0]
        ops.MeasureHomodyne(np.pi / 2, select=0.1) | q[1]
        ops.Xgate(np.sqrt(2) * q[0].par) | q[2]
        ops.Zgate(-np.sqrt(2) * q[1].par) | q[2]
    state = engine_type(backend, backend_options={"cutoff_dim": 10}).run(program).state
    return np.diag(state.reduced_dm(2, cutoff=10)).real


def run_boson_sampling(engine_type: EngineType) -> Floats:
    """Return the probabilities of all patterns of three photons in four modes."""
    program = sf.Program(4)
    with program.context as q:
        for mode, count in zip(q, (1, 1, 0, 1), strict=True):
            ops.Fock(count) | mode
        ops.Interferometer(UNITARY) | q
    return (
        engine_type("fock", backend_options={"cutoff_dim": 5}).run(program).state.all_fock_probs()
    )


def run_gaussian_boson_sampling(
    engine_type: EngineType, detector: type | None = None, shots: int = 1
) -> Floats:
    """Return the probabilities of five patterns, or the total count in each shot of `detector`."""
    program = sf.Program(4)
    with program.context as q:
        ops.All(ops.Sgate(0.5)) | q
        ops.Interferometer(UNITARY) | q
        if detector:
            detector() | q
    result = engine_type("gaussian").run(program, shots=shots)
    if detector:
        return result.samples.sum(axis=1)
    patterns = [[0, 0, 0, 0], [1, 1, 0, 0], [0, 1, 0, 1], [1, 1, 1, 1], [2, 0, 0, 0]]
    return np.array([result.state.fock_prob(pattern) for pattern in patterns])


def run_loop(engine_type: EngineType, should_reset: bool) -> Floats:
    """Return a sample and the conditional mean of the other mode, for each of many small runs."""
    program, engine, results = sf.Program(2), engine_type("gaussian"), []
    with program.context as q:
        ops.Sgate(program.params("r")) | q[0]
        ops.Dgate(0.3) | q[1]
        ops.BSgate(0.6) | q
        ops.MeasureX | q[0]
    for r in np.linspace(0, 0.3, RUN_COUNT):
        result = engine.run(program, args={"r": r})
        results.append([result.samples[0, 0], result.state.quad_expectation(1)[0]])
        if should_reset:
            engine.reset()
    return np.array(results)


def run_new_programs(engine_type: EngineType) -> Floats:
    """Return the results of `run_loop`, with a new program and engine for each run."""
    results = []
    for r in np.linspace(0, 0.3, RUN_COUNT):
        program = sf.Program(2)
        with program.context as q:
            ops.Sgate(r) | q[0]
            ops.Dgate(0.3) | q[1]
            ops.BSgate(0.6) | q
            ops.MeasureX | q[0]
        result = engine_type("gaussian").run(program)
        results.append([result.samples[0, 0], result.state.quad_expectation(1)[0]])
    return np.array(results)


def compare_script(
    job: str, script: Callable[[EngineType], Floats], tolerance: float | None, target: float = 2
) -> BenchmarkRow:
    """Time `script` on both engines. Without a `tolerance`, its results are compared as samples."""
    np.random.seed(0)  # noqa: NPY002 (both engines draw from the global generator)
    timings = []
    for engine_type in (cvp.Engine, sf.Engine):
        with warnings.catch_warnings(action="ignore"):
            script(engine_type)
            timings.append(measure_time(partial(script, engine_type), budget=0.5))
    (seconds, result), (peer_seconds, expected) = timings
    if tolerance is None:
        assert np.all(stats.ks_2samp(result, expected).pvalue > 1e-6), job
    else:
        np.testing.assert_allclose(result, expected, atol=tolerance, err_msg=job)
    return BenchmarkRow(job, seconds, "`sf.Engine`", peer_seconds, target)


def run() -> Iterator[BenchmarkRow]:
    yield compare_script("1,000 runs with reset", partial(run_loop, should_reset=True), None)
    yield compare_script("1,000 runs of new programs", run_new_programs, None)
    yield compare_script("1,000 successive runs", partial(run_loop, should_reset=False), None)
    for backend, tolerance in (("gaussian", 1e-5), ("fock", 1e-2)):
        script = partial(run_teleportation, backend=backend)
        yield compare_script(f"teleportation, `{backend}`", script, tolerance)
    yield compare_script("boson sampling, all probabilities", run_boson_sampling, 1e-9)
    yield compare_script("GBS, five probabilities", run_gaussian_boson_sampling, 1e-9)
    for detector in (ops.MeasureFock, ops.MeasureThreshold):
        script = partial(run_gaussian_boson_sampling, detector=detector, shots=SHOTS)
        yield compare_script(f"GBS, 1,000 shots of `{detector.__name__}`", script, None, 100)
