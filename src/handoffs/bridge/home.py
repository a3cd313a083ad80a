"""The bridge's private folder: its configuration, its tokens, its ledger and its logs."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
from pathlib import Path

from handoffs.core.errors import UsageError

ADMIN = "admin"  # the token of `handoffs bridge status` and its like, which no host is given
NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)
RUN = re.compile(r"mcp-.+-[0-9a-f]{24}")  # the id of a run that records a tool call
HOST_CONTINUES = "Its host's next identical call continues it."


class Home:
    def __init__(self, folder: Path | None = None) -> None:
        import platformdirs

        named = folder or os.environ.get("HANDOFFS_HOME")
        self.folder = Path(named or platformdirs.user_config_dir("handoffs")).expanduser().resolve()
        self.config = self.folder / "bridge.json"
        self.ledger = self.folder / "ledger.db"
        self.tokens = self.folder / "tokens"
        self.logs = self.folder / "logs"
        self.log = self.logs / "bridge.log"
        self.address = self.folder / "address.json"  # written by a bridge while it serves

    def made(self, folder: Path) -> Path:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def token(self, client: str) -> str:
        """That client's token, which is made on first use."""
        if not NAME.fullmatch(client):
            raise UsageError(f"{client!r} cannot name a client. Use letters, digits, - . and _.")
        path = self.made(self.tokens) / client
        if not path.exists():
            draft = path.with_name(f".{secrets.token_hex(8)}")
            draft.touch(mode=0o600)
            draft.write_text(secrets.token_urlsafe(32))
            with contextlib.suppress(FileExistsError):  # another process was first
                os.link(draft, path)
            draft.unlink()
        return path.read_text().strip()

    def clients(self) -> dict[str, str]:
        """Each client's name, by its token. Deleting a token's file takes it back."""
        found = {}
        for path in self.tokens.glob("[!.]*"):
            with contextlib.suppress(OSError, ValueError):
                if token := path.read_text().strip():
                    found[token] = path.name
        return found
