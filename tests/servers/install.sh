#!/bin/sh
# Installs in .venv-servers what the MCP tests use: real servers, the official TypeScript client
# and the conformance suite. Needs Python 3.11+, and either Node 22+ with npm, or micromamba.
set -eu
cd "$(dirname "$0")/../.."
folder=$PWD/.venv-servers
if cmp -s tests/servers/install.sh "$folder/installed-by" && [ -x "$folder/bin/node" ]; then
    exit
fi

[ -x "$folder/bin/pip" ] || "${PYTHON:-python3}" -m venv "$folder"
"$folder/bin/pip" install --quiet --disable-pip-version-check \
    mcp==2.4.1 mcp-server-git==2026.10.19 mcp-server-time==2026.10.19

has_node() {
    command -v npm >/dev/null &&
        node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null
}
PATH=$folder/node/bin:$PATH
if ! has_node; then
    command -v micromamba >/dev/null || {
        echo "The conformance suite needs Node 22 or newer, with npm." \
            "Install it, or install micromamba so that this script can." >&2
        exit 1
    }
    micromamba create --quiet --yes --prefix "$folder/node" --channel conda-forge nodejs=22.22.3
    hash -r
fi
ln -sf "$(node -p process.execPath)" "$folder/bin/node"

npm install --prefix "$folder" --silent --ignore-scripts --no-audit --no-fund \
    --no-save --no-package-lock \
    @modelcontextprotocol/client@2.6.0 \
    @modelcontextprotocol/conformance@0.2.0-alpha.12 \
    @modelcontextprotocol/server-everything@2026.8.31 \
    @modelcontextprotocol/server-filesystem@2026.8.31

# These run on the Node chosen above, whichever one is on the caller's PATH.
for name in conformance mcp-server-everything mcp-server-filesystem; do
    printf '#!/bin/sh\nexec "${0%%/*}/node" "${0%%/*}/../node_modules/.bin/%s" "$@"\n' "$name" \
        >"$folder/bin/$name"
    chmod +x "$folder/bin/$name"
done

cp tests/servers/install.sh "$folder/installed-by"
