import json
from pathlib import Path

from tests.providers import KEY, Provider, call

TRIAGE = Path(__file__).parents[2] / "examples" / "triage.py"


def test_a_newcomer_scores_the_example_and_tries_its_faulty_analyst(cli):
    cli("run", TRIAGE, "--", "--faulty")
    report = cli("eval", "--since", "1h").out
    assert "analyst         5      100%       57% to 100%" in report
    assert "1 rate (does not hold)" in report
    assert "Wrote 5 cases of analyst" in cli("eval", "export", "analyst", "cases.jsonl").out
    said = cli("eval", "compare", "cases.jsonl", f"{TRIAGE}:faulty_analyst").out
    assert said.count("  worse\n") == 3
    assert "better in 0 cases and worse in 3. That could be chance (p = 0.25)." in said


def test_another_model_and_prompt_are_tried_and_their_write_is_shown(cli, monkeypatch):
    """The model is scripted, behind a server on loopback."""
    cli.write("""
        @hf.effect
        def pay(cents: int) -> None:
            note(cents)

        clerk = hf.Agent("clerk", model="openai-chat:old", instructions="Pay.", tools=[pay])
    """)
    (cli.folder / "prompt.txt").write_text("Be generous.")
    case = {"format": 1, "id": "a", "worker": "clerk", "started_at": "2026-05-01T09:00:00Z"}
    case |= {"inputs": {"prompt": "One coffee."}, "outcome": {"status": "completed"}}
    case["calls"] = [{"kind": "write", "name": "pay", "arguments": {"cents": 5}}]
    (cli.folder / "cases.jsonl").write_text(json.dumps(case))
    provider = Provider()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    provider.script(call("pay", cents=50), "Paid.", model="new")
    try:
        options = "--model", "openai-chat:new", "--instructions", "prompt.txt", "--json"
        view = json.loads(cli("eval", "compare", "cases.jsonl", "flows.py", *options).out)
    finally:
        provider.close()
    assert provider.requests[-1].system == "Be generous."
    [departure] = view["cases"][0]["candidate"]["departures"]
    assert (departure["arguments"], departure["recorded"]) == ({"cents": 50}, {"cents": 5})
    assert cli.notes() == []
