"""What the ledger says, as plain JSON data. Every report is drawn from these, and from no more.

Times are ISO 8601 in UTC. Text is as it was recorded: whoever shows it must keep it text.
"""

from handoffs.ledger.views.grounds import grounds_view
from handoffs.ledger.views.lookup import find_step, history_of
from handoffs.ledger.views.parts import (
    View,
    effect_view,
    item_view,
    messages_view,
    outcome_view,
    row_view,
)
from handoffs.ledger.views.trees import Folding, run_view, step_view, tree_view

__all__ = [
    "Folding",
    "View",
    "effect_view",
    "find_step",
    "grounds_view",
    "history_of",
    "item_view",
    "messages_view",
    "outcome_view",
    "row_view",
    "run_view",
    "step_view",
    "tree_view",
]
