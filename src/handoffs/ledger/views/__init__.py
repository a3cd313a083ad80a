"""What the ledger says, as plain JSON data. Every report is drawn from these, and from no more.

Times are ISO 8601 in UTC. Text is as it was recorded: whoever shows it must keep it text.
"""

from handoffs.ledger.views.changes import LATEST_VERSIONS, changes_view
from handoffs.ledger.views.graphs import graph_view, timeline_view
from handoffs.ledger.views.grounds import grounds_view
from handoffs.ledger.views.lookup import find_step, history_of
from handoffs.ledger.views.outlines import Outline
from handoffs.ledger.views.parts import (
    View,
    effect_view,
    gate_view,
    item_brief,
    item_view,
    messages_view,
    outcome_view,
    row_view,
)
from handoffs.ledger.views.trees import Folding, run_view, step_view, tree_view

__all__ = [
    "LATEST_VERSIONS",
    "Folding",
    "Outline",
    "View",
    "changes_view",
    "effect_view",
    "find_step",
    "gate_view",
    "graph_view",
    "grounds_view",
    "history_of",
    "item_brief",
    "item_view",
    "messages_view",
    "outcome_view",
    "row_view",
    "run_view",
    "step_view",
    "timeline_view",
    "tree_view",
]
