"""The circuit that builders, engines and formats share.

`from_sf` and `to_sf` convert to and from `sf.Program`, and `passes` rewrite a circuit.

>>> from cvperceptron.circuit import Circuit, Free, Gate, Outcome
>>> Circuit(2, [
...     Gate("Sgate", (0,), (Free("r"),)),
...     Gate("MeasureHomodyne", (0,)),
...     Gate("Xgate", (1,), (np.tanh(Outcome(0)),)),
... ])
0: ─S(r)──Homodyne───────────────
1: ─────────────────X(tanh(q0))──
"""

from cvperceptron.circuit.circuit import Circuit, Schedule
from cvperceptron.circuit.gates import Gate, Options
from cvperceptron.circuit.parameters import Expression, Free, Outcome

__all__ = ["Circuit", "Expression", "Free", "Gate", "Options", "Outcome", "Schedule"]
