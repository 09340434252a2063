"""The settings of a perceptron and its closed-form predictions, which never use its gates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.models.estimate import order_by_label
from cvperceptron.models.hardware import MAX_MAGNITUDE, MIN_MAGNITUDE, HardwareConfig
from cvperceptron.models.noise import Noise
from cvperceptron.states import State
from cvperceptron.support import checks
from cvperceptron.support.types import Floats
from cvperceptron.theory.noisy import compute_response
from cvperceptron.theory.outcome import Prediction


@dataclass(frozen=True, eq=False, repr=False, init=False)
class AnalyticPerceptron:
    """The base of `Perceptron`, with everything that follows from formulas alone (hbar = 1)."""

    weights: Floats
    hardware: HardwareConfig

    @property
    def sigma(self) -> float | Floats | None:
        """The encoding width, as a number or with shape (N,); None if there is an `encoding`."""
        return self.hardware.sigma

    @property
    def kappa(self) -> float:
        """The abstention threshold, in units of the norm of the gains."""
        return self.hardware.kappa

    @property
    def layout(self) -> str:
        """The name of the circuit that forms the weighted sum."""
        return self.hardware.layout

    @property
    def noise(self) -> Noise:
        """The loss and noise of the circuit."""
        return self.hardware.noise

    @property
    def encoding(self) -> State | None:
        """The state of every input mode before its displacement; None if there is a `sigma`."""
        return self.hardware.encoding

    @property
    def noisy(self) -> bool:
        """Whether any field of `noise` differs from its default."""
        return self.hardware.noisy

    @property
    def passive(self) -> bool:
        """Whether the layout has only beam splitters, so that no weight needs a squeezer."""
        return self.hardware.passive

    @property
    def gains(self) -> Floats:
        """The effective weights after loss, shape (N,). The mean outcome s is gains·x."""
        return self._prediction.q.gains.copy()

    @property
    def threshold(self) -> float:
        """The abstention threshold on s, κ times the norm of the gains (κ|w| without noise)."""
        return self.kappa * self._prediction.norm

    @property
    def effective_sigma(self) -> float:
        """The standard deviation of s divided by the norm of the gains, without phase jitter."""
        return self._prediction.widths[0]

    @property
    def detector_scale(self) -> float:
        """The ratio of s to the q at the detector, which is |w| if `passive` and otherwise 1."""
        if not self.passive:
            return 1.0
        return float(
            np.linalg.norm(self.noise.apply_weight_errors(self.weights) * self.noise.weight_factors)
        )

    def probabilities(self, patterns: ArrayLike) -> Floats:
        """Return the predicted probability of each decision in one shot.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.

        Returns:
            The probabilities of -1, of an abstention and of +1, shape (patterns, 3).

        Raises:
            ValueError: If `patterns` has the wrong shape or is not finite.
        """
        return self._prediction.probabilities(self._validate_patterns(patterns), self.kappa)

    def odds(self, patterns: ArrayLike, labels: ArrayLike) -> Floats:
        """Return the probabilities (not odds ratios) of a wrong, an abstained and a correct shot.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.
            labels: The correct decision for each pattern, +1 or -1.

        Returns:
            Probabilities between 0 and 1, shape (patterns, 3). Each row sums to 1.

        Raises:
            ValueError: If `patterns` or `labels` has the wrong shape or invalid values.
        """
        probabilities = self.probabilities(patterns)
        return order_by_label(probabilities, checks.validate_labels(labels, len(probabilities)))

    def density(self, s: ArrayLike, pattern: ArrayLike) -> Floats:
        """Return the predicted probability density of the outcome (eq. 20) for one pattern.

        Args:
            s: Outcomes at which to evaluate the density, of any shape.
            pattern: Input x, shape (N,).

        Returns:
            The density, with the shape of `s`.

        Raises:
            ValueError: If `pattern` has the wrong shape, or an argument is not finite.
        """
        x = self._validate_pattern(pattern)
        return self._prediction.density(checks.validate_array("s", s), x)

    def moments(self, patterns: ArrayLike) -> tuple[Floats, Floats]:
        """Return the predicted mean and variance of the outcome s.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.

        Returns:
            The means and the variances, each of shape (patterns,).

        Raises:
            ValueError: If `patterns` has the wrong shape or is not finite.
        """
        return self._prediction.moments(self._validate_patterns(patterns))

    def below(self, s: Floats, patterns: ArrayLike) -> Floats:
        """Return the predicted cumulative distribution function of the outcome.

        Args:
            s: Outcomes at which to evaluate it, shape (patterns, points).
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.

        Returns:
            The probability of an outcome below each entry of `s`, shape (patterns, points).

        Raises:
            ValueError: If `patterns` has the wrong shape or is not finite.
        """
        return self._prediction.below(s, self._validate_patterns(patterns))

    def input_photons(self, patterns: ArrayLike) -> Floats:
        """Return the mean photon number of all input modes together, after encoding.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.

        Returns:
            Mean photon numbers, shape (patterns,).

        Raises:
            ValueError: If `patterns` has the wrong shape or is not finite.
        """
        return self._prediction.input_photons(self._validate_patterns(patterns))

    def output_photons(self, patterns: ArrayLike) -> Floats:
        """Return the mean photon number of the measured mode, excluding electronic noise.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.

        Returns:
            Mean photon numbers, shape (patterns,).

        Raises:
            ValueError: If `patterns` has the wrong shape or is not finite.
        """
        prediction = self._build_prediction(replace(self.noise, electronic_noise=0))
        return prediction.output_photons(self._validate_patterns(patterns), self.detector_scale)

    def compute_output_moments(self, patterns: ArrayLike) -> tuple[Floats, tuple[float, float]]:
        """Compute the quadrature moments of the measured mode.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.

        Returns:
            The mean q, shape (patterns,), and the variances of q and p, at hbar = 1.

        Raises:
            ValueError: If `patterns` has the wrong shape or is not finite.
        """
        prediction, scale = self._prediction, self.detector_scale
        q_variance, p_variance = ((w * prediction.norm / scale) ** 2 for w in prediction.widths)
        means = prediction.centres(self._validate_patterns(patterns)) / scale
        return means, (q_variance, p_variance)

    @property
    def _input_encoding(self) -> Floats | State:
        return self.encoding or np.asarray(self.sigma)

    @cached_property
    def _prediction(self) -> Prediction:
        return self._build_prediction(self.noise)

    def _build_prediction(self, noise: Noise) -> Prediction:
        q, p = compute_response(noise.apply_weight_errors(self.weights), self.layout, noise)
        if (max_gain := np.abs(q.gains).max()) < MIN_MAGNITUDE**2:
            raise ValueError(
                f"the efficiencies in noise are too low: the largest gain is {max_gain:.1e}, "
                f"below the minimum of {MIN_MAGNITUDE**2:.0e}"
            )
        return Prediction(q, p, self._input_encoding, noise.phase_jitter)

    def _validate_pattern(self, pattern: ArrayLike) -> Floats:
        return self._validate_patterns(checks.validate_array("pattern", pattern, ndim=1))[0]

    def _validate_patterns(self, patterns: ArrayLike) -> Floats:
        x = checks.validate_patterns(patterns, len(self.weights))
        if max(x.max(), -x.min()) > MAX_MAGNITUDE:
            requirement = f"of magnitude at most {MAX_MAGNITUDE}"
            checks.check_entries("patterns", x, np.abs(x) <= MAX_MAGNITUDE, requirement)
        return x
