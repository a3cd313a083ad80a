"""Each host's file as a person might keep it. Its server `notes` needs a key and a folder."""

import json
import sys
from pathlib import Path

FAULTY = Path(__file__).parents[2] / "servers" / "faulty.py"

_SAMPLES = {
    "vscode": (
        ".config/Code/User/mcp.json",
        """\ufeff{
\t// Synced from the café's laptop
\t"inputs": [{ "type": "promptString", "id": "pat", "password": true }],
\t"servers": {
\t\t"notes": {
\t\t\t"type": "stdio",
\t\t\t"command": PYTHON, // not the system's
\t\t\t"args": [
\t\t\t\tSERVER, /* was 0.9 */
\t\t\t],
\t\t\t"cwd": "${userHome}${/}shop",
\t\t\t"env": { "API_KEY": "${env:SHOP_KEY}" },
\t\t},
\t\t"other": { "command": "docker", "env": { "PAT": "${input:pat}" } },
\t},
}
""".replace("\n", "\r\n"),
    ),
    "cursor": (
        ".cursor/mcp.json",
        """{
  "mcpServers": {
    "notes": {
      "command": PYTHON,
      "args": [SERVER],
      "env": {"API_KEY": "${env:SHOP_KEY}"}
    },
    "other": {"url": "https://mcp.example.com/mcp"}
  }
}""",
    ),
    "claude-desktop": (
        ".config/Claude/claude_desktop_config.json",
        """{
    "globalShortcut": "Ctrl+Space",
    "mcpServers": {
        "other": {"command": "node", "args": ["build/index.js"]},
        "notes": {
            "env": {
                "API_KEY": "hunter2-from-the-shell"
            },
            "command": PYTHON,
            "args": [
                SERVER
            ]
        }
    }
}
""",
    ),
    "claude-code": (
        ".claude.json",
        """{
  "numStartups": 34,
  "projects": {"/gone": {"allowedTools": [], "mcpServers": {}, "lastCost": 1e-7}},
  "mcpServers": {
    "notes": {
      "type": "stdio",
      "command": PYTHON,
      "args": [SERVER],
      "env": {"API_KEY": "${SHOP_KEY:-none}"}
    },
    "other": {"type": "sse", "url": "https://mcp.example.com/sse"}
  }
}""",
    ),
    "copilot-cli": (
        ".copilot/mcp-config.json",
        '{"mcpServers":{"notes":{"type":"local","command":PYTHON,"args":[SERVER],'
        '"env":{"API_KEY":"$SHOP_KEY"},"tools":["echo"]},'
        '"other":{"type":"http","url":"https://mcp.example.com","oauthClientId":"a"}}}',
    ),
    "codex": (
        ".codex/config.toml",
        """model = "gpt-5"  # for now

[mcp_servers.notes]
command = PYTHON  # not the system's
args = [
  SERVER,  # was 0.9
]
enabled_tools = ["echo"]
tool_timeout_sec = 900

[mcp_servers.notes.env]
# Changed in May
API_KEY = 'hunter2-from-the-shell'

# Switched off while it is broken
[mcp_servers.other]
command = "npx"
enabled = false
""".replace("\n", "\r\n"),
    ),
    "gemini": (
        ".gemini/settings.json",
        """{
  "ui": {"theme": "GitHub"}, // easier to read
  "mcpServers": {
    "notes": {
      "command": PYTHON,
      "args": [SERVER],
      "cwd": "$HOME/shop",
      "env": {"API_KEY": "$SHOP_KEY"},
      "timeout": 15000,
      "trust": true,
      "excludeTools": ["crash"]
    },
    "other": {"httpUrl": "https://mcp.example.com", "authProviderType": "google_credentials"}
  }
}
""",
    ),
}


def sample(host):
    name, text = _SAMPLES[host]
    text = text.replace("PYTHON", json.dumps(sys.executable))
    return name, text.replace("SERVER", json.dumps(str(FAULTY)))
