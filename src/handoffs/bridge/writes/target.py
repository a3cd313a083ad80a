"""A tool call as an effect, so that the runtime's own door, approvals and settling apply to it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from handoffs.bridge.home import HOST_CONTINUES
from handoffs.core.equality import normal_form
from handoffs.core.outcomes import Stop
from handoffs.core.payloads import canonical, decode
from handoffs.runtime.durable import IN_EFFECT
from handoffs.runtime.effects.declaring import DEFAULT_SETTLE_S, EffectTarget
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.gates.tickets import Ticket

if TYPE_CHECKING:
    from handoffs.bridge.catalog import Tool
    from handoffs.runtime.runs import Run
    from handoffs.runtime.steps import Step
    from handoffs.runtime.targets import Call


class Slot(Ticket):
    """A write that has timed out keeps its slot until it has really ended."""

    is_kept = False

    def end(self, error: BaseException | None = None) -> None:
        if not self.is_kept:
            super().end(error)


class Sender(Protocol):
    tool: Tool
    key: Any

    def is_wanted(self) -> bool: ...

    async def send(self, effect_id: str, slot: Slot | None) -> bytes: ...

    async def look(self, effect_id: str) -> Any: ...


class ToolEffect(EffectTarget[Any]):
    """With no `sender` it can bring a run up to date, and never sends."""

    sender: Sender | None = None
    _slot: Slot | None = None

    @property
    def where(self) -> str:
        return ""

    async def keys_for(self, step: Step) -> list[str]:
        key = self.sender and self.sender.key
        forms = [] if key is None else [normal_form(key, step.run.secrets), key]
        return list(dict.fromkeys(canonical(each).decode() for each in forms))

    async def needs_approval(self, call: Call) -> bool:
        """This comes before each send, which is the place to refuse one that nobody asked for."""
        if not (self.sender and self.sender.is_wanted()):
            message = f"{self.name} was not applied. {HOST_CONTINUES}"
            raise Stop("failed", "undelivered", message)
        return bool(self.sender.tool.policy.get("approval"))

    def ticket(self, run: Run, call: Call, step: Step | None) -> Ticket:
        self._slot = Slot(run, self.gate or Gate(), self.name, step)
        return self._slot

    async def write(self, step: Step) -> Any:
        assert self.sender and step.effect
        return decode(await self.sender.send(step.effect.id, self._slot))

    @property
    def reads_back(self) -> bool:
        return bool(self.sender and self.sender.tool.policy.get("read_back"))

    async def look(self, run: Run, call: Call) -> Any:
        current = IN_EFFECT.get()
        assert self.sender and current and current.effect_id
        return await self.sender.look(current.effect_id)


async def _tool_call() -> Any:
    """An effect is declared on a function. This one is never entered."""


_TEMPLATE = ToolEffect(_tool_call, timeout=None)


def tool_effect(name: str, sender: Sender | None = None) -> ToolEffect:
    policy = sender.tool.policy if sender else {}
    settle = policy.get("settle", DEFAULT_SETTLE_S)
    return _TEMPLATE.changed(name=name, sender=sender, gate=policy.get("gate"), settle=settle)
