"""Reading and writing circuit files for Strawberry Fields, a fibre loop, a bench and machines.

Reading converts text (`source`, `xbb`, `xir`, `expressions`) to a `Script`, and that to a circuit
(`operations`, `loading`), without executing code. Writing builds an `ExportPayload`, passes it to
one of `saving.TARGETS`, and reads the files back. Neither imports SF, and exports receive circuits,
never weights.
"""

from cvperceptron.formats.loading import load
from cvperceptron.formats.saving import TARGETS, Export, save

__all__ = ["TARGETS", "Export", "load", "save"]
