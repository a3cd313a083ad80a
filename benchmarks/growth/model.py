"""A scripted model whose own cost does not grow with the conversation, as a provider's does."""

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.usage import RequestUsage

from handoffs.testing import ScriptedModel


class Pager(ScriptedModel):
    """Asks for one page a turn, and answers in the last."""

    def __init__(self, turns):
        super().__init__()
        self._turns = turns

    async def request(self, messages, model_settings, model_request_parameters):
        turn = (len(messages) + 1) // 2
        call = ToolCallPart("page", {"number": turn}, f"call_{turn}")
        return ModelResponse(
            [call if turn < self._turns else TextPart("Done.")],
            usage=RequestUsage(input_tokens=150 * turn, output_tokens=10),
        )
