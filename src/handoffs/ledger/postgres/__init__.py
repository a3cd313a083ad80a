"""The PostgreSQL store, for a ledger that many machines share."""

from handoffs.core.errors import UsageError, how_to_install

try:
    import asyncpg  # noqa: F401
except ImportError as error:
    raise UsageError(f"A PostgreSQL ledger needs asyncpg. {how_to_install('postgres')}") from error
