"""What the scripts share: the options that name a model, and that model."""

import argparse
import sys

from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import handoffs as hf


def parser_for(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"python -m {module}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--base-url",
        required=True,
        help="any OpenAI-compatible endpoint; a key is read from OPENAI_API_KEY",
    )
    parser.add_argument("--model", required=True)
    return parser


def chat_model(given: argparse.Namespace) -> OpenAIChatModel:
    return OpenAIChatModel(given.model, provider=OpenAIProvider(base_url=given.base_url))


def stop_if_unusable(outcome: hf.Outcome) -> None:
    """A model that cannot be reached gives no figures."""
    if outcome.reason.code in ("unavailable", "wrong_use"):
        sys.exit(f"{outcome.reason}")
