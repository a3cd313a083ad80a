"""The refund flow: read the order, check it, and pay it back once."""

from pydantic import BaseModel
from shop import Order, Refund, Refused

import handoffs as hf

APPROVAL_ABOVE_CENTS = 100_00


class Decision(BaseModel):
    refund: Refund | None = None
    declined: str | None = None


@hf.source(max_age=60)  # an older reading is taken again before a refund goes out
def read_order(order_id: int) -> Order | None:
    return hf.current().deps.order(order_id)


@hf.effect(
    key=lambda order_id: order_id,
    approval=lambda cents: cents > APPROVAL_ABOVE_CENTS,
    not_applied=Refused,
    settle=1,  # a write to a local file cannot land late; give a payment provider minutes
)
def pay_back(order_id: int, cents: int) -> Refund:
    return hf.current().deps.refund(order_id, cents, label=hf.current().effect_id)


@pay_back.read_back
def find_refund() -> Refund | None:
    return hf.current().deps.find_refund(label=hf.current().effect_id)


@pay_back.still_valid
def still_refundable(cents: int, evidence: hf.Evidence) -> bool:
    """A new address need not trouble the approver again. A dispute or a new total must."""
    [fact] = evidence
    return fact.value is not None and Order(**fact.value).can_refund(cents)


@hf.flow
async def refund(order_id: int) -> Decision:
    order = await read_order(order_id)
    if order is None:
        return Decision(declined=f"There is no order {order_id}.")
    if not order.can_refund(order.cents):
        return Decision(declined=f"Order {order_id} is {order.status}.")
    return Decision(refund=await pay_back(order_id, order.cents))
