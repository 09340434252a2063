"""Resource budgets, capacity under noise, the analysis of measured voltages, and tomography."""

from cvperceptron.lab.capacity import NoisyCapacity, capacity, effective_sigma
from cvperceptron.lab.encodings import EncodingStudy, compare_encodings
from cvperceptron.lab.layouts import LayoutChoice, best_layout
from cvperceptron.lab.measured.analysis import Analysis, analyse
from cvperceptron.lab.measured.calibration import Calibration
from cvperceptron.lab.measured.decisions import MeasuredEstimate
from cvperceptron.lab.measured.fitting import Fit, fit
from cvperceptron.lab.measured.simulation import Voltages, practice
from cvperceptron.lab.measured.voltages import read_trace, read_volts
from cvperceptron.lab.resources import Budget, balanced, budget
from cvperceptron.lab.tomography.reconstruction import reconstruct_state
from cvperceptron.lab.tomography.result import Tomography
from cvperceptron.lab.tomography.sweep import Sweep, fit_sweep
from cvperceptron.support.units import from_decibels, from_degrees

__all__ = [
    "Analysis",
    "Budget",
    "Calibration",
    "EncodingStudy",
    "Fit",
    "LayoutChoice",
    "MeasuredEstimate",
    "NoisyCapacity",
    "Sweep",
    "Tomography",
    "Voltages",
    "analyse",
    "balanced",
    "best_layout",
    "budget",
    "capacity",
    "compare_encodings",
    "effective_sigma",
    "fit",
    "fit_sweep",
    "from_decibels",
    "from_degrees",
    "practice",
    "read_trace",
    "read_volts",
    "reconstruct_state",
]
