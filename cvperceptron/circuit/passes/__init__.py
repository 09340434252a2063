"""Transformations from circuit to circuit, shared by engines, gradients and formats."""

from cvperceptron.circuit.passes.channels import dilate_losses, merge_losses
from cvperceptron.circuit.passes.decomposition import decompose_circuit, decompose_selected
from cvperceptron.circuit.passes.deferring import defer_measurements
from cvperceptron.circuit.passes.selections import shift_selections
from cvperceptron.circuit.passes.units import convert_for_sf, convert_hbar
from cvperceptron.circuit.passes.unrolling import unroll_time_bins
from cvperceptron.circuit.passes.wires import assign_wires, relabel_wires, restrict_to_light_cone

__all__ = [
    "assign_wires",
    "convert_for_sf",
    "convert_hbar",
    "decompose_circuit",
    "decompose_selected",
    "defer_measurements",
    "dilate_losses",
    "merge_losses",
    "relabel_wires",
    "restrict_to_light_cone",
    "shift_selections",
    "unroll_time_bins",
]
