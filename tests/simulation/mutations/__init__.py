"""The runtime with one guard taken out. A sweep that cannot tell is not worth running.

sends, repeats, runs  the mutants
patching              how one is declared and applied
needs                 which seeds can exercise it
search                finding one that catches it
"""

from tests.simulation.mutations import repeats, runs, sends  # noqa: F401 (they fill MUTATIONS)
from tests.simulation.mutations.patching import MUTATIONS, BrokenMutation, without
from tests.simulation.mutations.search import SEEDS_SEARCHED, first_catch

__all__ = ["MUTATIONS", "SEEDS_SEARCHED", "BrokenMutation", "first_catch", "without"]
