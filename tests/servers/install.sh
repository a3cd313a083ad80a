#!/bin/sh
# Installs the real MCP servers that the tests use, in .venv-servers. Needs Python 3.11+ and npm.
set -eu
cd "$(dirname "$0")/../.."

[ -x .venv-servers/bin/pip ] || "${PYTHON:-python3}" -m venv .venv-servers
.venv-servers/bin/pip install --quiet --disable-pip-version-check \
    mcp==2.4.1 mcp-server-git==2026.10.19
npm install --prefix .venv-servers --silent --ignore-scripts --no-audit --no-fund \
    --no-save --no-package-lock @modelcontextprotocol/server-filesystem@2026.8.31
