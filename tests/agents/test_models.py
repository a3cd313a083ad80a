import pytest

import handoffs as hf


@pytest.mark.parametrize("model", ["gpt-4o", "opnai:gpt-4o", "openai:", "", None])
def test_an_unknown_model_is_refused_at_once(model):
    with pytest.raises(hf.UsageError, match=r"is not a known model\. Give PROVIDER:NAME"):
        hf.Agent("writer", model=model)


@pytest.mark.parametrize(
    ("absent", "use", "extra"),
    [
        ("pydantic_ai", "hf.Agent", "openai"),
        ("pydantic_ai", "handoffs.testing.ScriptedModel", "openai"),
        ("anthropic", "hf.Agent('writer', model='anthropic:claude-haiku-4-5')", "anthropic"),
    ],
)
def test_a_missing_extra_is_named(programs, absent, use, extra):
    said = programs.run(f"""
        import sys
        sys.modules[{absent!r}] = None
        import handoffs as hf, handoffs.testing
        try:
            {use}
        except hf.UsageError as error:
            print(error)
    """)
    assert f"pip install '/path/to/clone[{extra}]'" in said
