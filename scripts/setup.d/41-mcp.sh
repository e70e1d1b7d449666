# shellcheck shell=bash
# The MCP project's reference server and its conformance suite.

install_mcp_packages() {
    need_apt npm npm
    npm install --prefix "$ROOT/.cache/mcp" --ignore-scripts --no-audit --no-fund --prefer-offline \
        @modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/conformance@0.1.16
}

in_background mcp-packages install_mcp_packages
