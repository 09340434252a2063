"""The published objective, which minimises the energy over all parameters of network and basis."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
from scipy.optimize import OptimizeResult, differential_evolution, minimize

from cvperceptron.eann.derivatives import gradient
from cvperceptron.eann.network import Basis, Network
from cvperceptron.eann.problem import Problem
from cvperceptron.eann.state import State, solve
from cvperceptron.support import checks, seeds, threads
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats, Progress, Seed

METHODS = ("gradient", "iterated", "evolution")
POPULATION_SIZE = 60
STEPS_PER_CHI = 50


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """The (minimum, maximum) of each parameter, in standard units.

    The potential has no bound state, so E depends on these limits. Compare energies only under
    equal bounds.

    Attributes:
        weights: In units of θ_k, with the bias measured from ρ_k; (-4, 4) by default.
        xi: In units of 1 / Σ σ_i²; (0, 4) by default.
        omega: In units of σ_i, measured from μ_i; (-2.5, 2.5) by default.
        lam: In units of 1 / Σ σ_i²; (0.1, 4) by default.
        eta: In units of σ_i, measured from μ_i; (-2.5, 2.5) by default.

    Raises:
        ValueError: If a pair is not increasing, `xi` is negative, or `lam` is not positive.

    Examples:
        >>> cvp.eann.Bounds(lam=(0.5, 4)).lam
        (0.5, 4)
    """

    weights: tuple[float, float] = (-4, 4)
    xi: tuple[float, float] = (0, 4)
    omega: tuple[float, float] = (-2.5, 2.5)
    lam: tuple[float, float] = (0.1, 4)
    eta: tuple[float, float] = (-2.5, 2.5)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            limits = checks.validate_array(f"the bounds on {name}", value, ndim=1)
            if len(limits) != 2 or limits[0] >= limits[1]:
                raise ValueError(f"the bounds on {name} must be (minimum, maximum), got {value}")
        checks.validate_number("the minimum of xi", self.xi[0], at_least=0)
        checks.validate_number("the minimum of lam", self.lam[0], above=0)


@dataclass(frozen=True, repr=False, eq=False)
class Search(Report):
    """The result of `minimise_energy`.

    Attributes:
        state: The final state.
        scaled_energy: Z·E at the start and after each step.
        r2: The training R² at the start and after each step.
        converged: False if the search reached its step limit or stalled.
    """

    state: State
    scaled_energy: Floats
    r2: Floats
    converged: bool

    def table(self) -> Table:
        """Tabulate the search.

        Returns:
            Z·E and the training R² at the first and last step.
        """
        ends = [0, len(self.r2) - 1]
        columns = {"step": ends, "Z·E": self.scaled_energy[ends], "training R²": self.r2[ends]}
        note = "Converged." if self.converged else "Stopped before it converged."
        return Table("Minimising the energy", columns, [note], {"training R²": ".3f"})

    def to_dict(self) -> dict[str, object]:
        """Convert the search for JSON output.

        Returns:
            The attributes, with `state` as a dictionary.
        """
        return vars(self) | {"state": self.state.to_dict()}


def minimise_energy(
    problem: Problem,
    *,
    n_centres: int = 10,
    n_basis: int = 4,
    start: tuple[Network, Basis] | None = None,
    method: str = "gradient",
    bounds: Bounds = Bounds(),
    steps: int = 400,
    seed: Seed = None,
    progress: Progress | None = None,
) -> Search:
    """Minimise E over w, ξ, ω, λ and η (equation 30). The optimum is the mean predictor.

    Args:
        problem: The data.
        n_centres: The number of units P, at most 2,048; 10 by default.
        n_basis: The number of basis functions D, at most 256; 4 by default.
        start: The initial network and basis, which override `n_centres` and `n_basis`. By default
            they are drawn uniformly within `bounds`.
        method: "gradient", the default, is L-BFGS-B on ln E with self-consistent χ. "iterated"
            alternates minimisation at fixed χ with updates of χ. "evolution" is SciPy's
            differential evolution, where a step is one generation of 60 networks.
        bounds: The limits of the parameters.
        steps: The maximum number of steps; 400 by default.
        seed: Seeds the initial point and the evolution.
        progress: Called with the completed steps and `steps`.

    Returns:
        The final state and the history of the search.

    Raises:
        ValueError: If an option is invalid, or `start` is outside `bounds`.

    Examples:
        >>> x = np.linspace(-1, 1, 50)
        >>> search = cvp.eann.minimise_energy(cvp.eann.Problem(x, x**2), n_centres=2, seed=0)
        >>> bool(search.scaled_energy[-1] < search.scaled_energy[0] and abs(search.r2[-1]) < 0.01)
        True
    """
    checks.validate_choice("method", method, METHODS)
    steps, rng = (
        checks.validate_integer("steps", steps),
        np.random.default_rng(seeds.create_seed_sequence(seed)),
    )
    if start is None:
        n_centres = checks.validate_integer("n_centres", n_centres, at_most=2048)
        space = _ParameterSpace(
            problem, bounds, n_centres, checks.validate_integer("n_basis", n_basis, at_most=256)
        )
        point = space.sample_points(1, rng)[0]
    else:
        solve(problem.potential(start[0]), start[1])  # checks that the shapes agree
        space = _ParameterSpace(
            problem, bounds, len(start[0].xi), len(start[1].lam), start[0].relevance
        )
        point = space.pack_parameters(*start)
    history: list[tuple[float, float]] = []

    def record_step(point: Floats) -> None:
        state = space.solve_state(point)
        unexplained = np.mean((state.potential.chi / problem.moments.theta) ** 2)
        history.append((state.scaled_energies[0], 1 - unexplained))
        if progress:
            progress(len(history) - 1, steps)

    with threads.limit_blas_threads():
        record_step(point)
        if method == "evolution":
            result = space.run_differential_evolution(point, steps, record_step, rng)
        elif method == "gradient":
            result = space.run_lbfgs(point, steps, record_step)
        else:
            result = space.run_chi_iteration(point, steps, record_step)
    energies, r2 = np.transpose(history)
    return Search(space.solve_state(result.x), energies, r2, bool(result.success))


class _ParameterSpace:
    """All parameters as one vector in the standard units of `Bounds`, and the searches on it."""

    def __init__(
        self,
        problem: Problem,
        bounds: Bounds,
        n_centres: int,
        n_basis: int,
        relevance: Floats | float = 1.0,
    ) -> None:
        self.problem, self.relevance, moments = problem, relevance, problem.moments
        n_inputs, n_targets = len(moments.mu), len(moments.rho)
        self.shapes = [
            (n_centres + 1, n_targets),
            (n_centres,),
            (n_centres, n_inputs),
            (n_basis,),
            (n_basis, n_inputs),
        ]
        variance = moments.sigma**2
        xi_unit = 1 / (np.sum(relevance * variance) or 1)
        bias = np.eye(n_centres + 1, 1) * moments.rho
        self.origin = self._flatten_parts(bias, 0, moments.mu, 0, moments.mu)
        self.unit = self._flatten_parts(
            moments.theta, xi_unit, moments.sigma, 1 / variance.sum(), moments.sigma
        )
        self.names = [field.name for field in fields(bounds)]
        ends = zip(*vars(bounds).values(), strict=True)
        self.limits = np.column_stack([self._flatten_parts(*end) for end in ends])

    def sample_points(self, count: int, rng: np.random.Generator) -> Floats:
        """Return `count` vectors drawn uniformly within the bounds."""
        return rng.uniform(self.limits[:, 0], self.limits[:, 1], (count, len(self.limits)))

    def pack_parameters(self, network: Network, basis: Basis) -> Floats:
        """Return the vector of `network` and `basis`, which must be within the bounds."""
        values = self._flatten_parts(
            network.weights, network.xi, network.omega, basis.lam, basis.eta
        )
        point = (values - self.origin) / self.unit
        clipped = point.clip(*self.limits.T)
        for name, values_given, values_clipped in zip(
            self.names, self._split_vector(point), self._split_vector(clipped), strict=True
        ):
            checks.check_entries(
                f"the start's {name}, in standard units,",
                values_given,
                np.isclose(values_given, values_clipped),
                "in bounds",
            )
        return clipped

    def solve_state(self, point: Floats, chi: Floats | None = None) -> State:
        """Solve the eigenproblem at `point`; χ is self-consistent if `chi` is None."""
        weights, xi, omega, lam, eta = self._split_vector(self.origin + self.unit * point)
        network = Network(weights, xi, omega, relevance=self.relevance)
        return solve(self.problem.potential(network, chi=chi), Basis(lam, eta))

    def run_lbfgs(
        self,
        point: Floats,
        steps: int,
        record_step: Callable[[Floats], None],
        chi: Floats | None = None,
    ) -> OptimizeResult:
        """Minimise ln E by L-BFGS-B, starting from `point`."""

        def evaluate_objective(point: Floats) -> tuple[float, Floats]:
            state = self.solve_state(point, chi)
            derivatives = gradient(state, self.problem if chi is None else None, log=True)
            return np.log(state.scaled_energies[0]), self._flatten_parts(*derivatives) * self.unit

        options = {"maxiter": steps, "maxfun": 20 * steps, "ftol": 1e-12, "gtol": 1e-8}
        return minimize(
            evaluate_objective,
            point,
            jac=True,
            bounds=self.limits,
            callback=record_step,
            options=options,
        )

    def run_chi_iteration(
        self, point: Floats, steps: int, record_step: Callable[[Floats], None]
    ) -> OptimizeResult:
        """Alternate between minimising at fixed χ and updating χ."""
        chi, is_converged = self.solve_state(point).potential.chi, False
        while steps > 0 and not is_converged:
            result = self.run_lbfgs(point, min(steps, STEPS_PER_CHI), record_step, chi)
            point, steps = result.x, steps - max(result.nit, 1)
            previous_chi, chi = chi, self.solve_state(point).potential.chi
            is_converged = result.success and np.allclose(chi, previous_chi, rtol=1e-6, atol=0)
        return OptimizeResult(x=point, success=is_converged)

    def run_differential_evolution(
        self,
        point: Floats,
        steps: int,
        record_step: Callable[[Floats], None],
        rng: np.random.Generator,
    ) -> OptimizeResult:
        """Minimise E over a population that includes `point`."""
        return differential_evolution(
            lambda point: self.solve_state(point).scaled_energies[0],
            self.limits,
            init=np.vstack([point, self.sample_points(POPULATION_SIZE - 1, rng)]),
            maxiter=steps,
            tol=1e-6,
            polish=False,
            callback=lambda intermediate_result: record_step(intermediate_result.x),
            rng=rng,
        )

    def _flatten_parts(self, *parts: Floats | float) -> Floats:
        """Broadcast w, ξ, ω, λ and η to their shapes, and concatenate them."""
        pairs = zip(parts, self.shapes, strict=True)
        return np.concatenate([np.full(shape, part, float).ravel() for part, shape in pairs])

    def _split_vector(self, vector: Floats) -> list[Floats]:
        """Split `vector` into w, ξ, ω, λ and η."""
        parts = np.split(vector, np.cumsum([np.prod(shape) for shape in self.shapes[:-1]]))
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]
