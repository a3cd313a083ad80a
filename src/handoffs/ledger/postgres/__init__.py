"""The PostgreSQL store, for a ledger that many machines share."""

from handoffs.core.errors import UsageError

try:
    import asyncpg  # noqa: F401
except ImportError as error:
    raise UsageError(
        "A PostgreSQL ledger needs asyncpg. Run `pip install 'handoffs[postgres]'`."
    ) from error
