"""What wrapping an agent costs, and `hf.Agent` against the OpenAI Agents SDK."""
