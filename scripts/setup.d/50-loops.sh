# shellcheck shell=bash
# The pinned Pi and OpenCode. Codex comes with its Python package.

export TOOLBERTH_UPSTREAMS=$CACHE/upstreams

if ! node --eval 'const [a, b] = process.versions.node.split("."); process.exit(+(a * 1000 + +b < 22019))' &>/dev/null; then
    need_conda node "nodejs=22"
fi
has npm || PATH=$PATH:$CACHE/conda/node/bin

in_background pi toolberth install-pi
in_background opencode toolberth install-opencode
