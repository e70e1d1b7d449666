# shellcheck shell=bash
# Sourced. Moves to the repository's root and makes sure that uv is on PATH.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=$ROOT/.cache
cd "$ROOT" || exit
mkdir -p "$CACHE"

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

has() { command -v "$1" >/dev/null; }

if ! uv --version &>/dev/null; then
    if [[ ! -x $CACHE/uv/bin/uv ]]; then
        say "Installing uv into $CACHE/uv"
        python3 -m pip install --quiet --upgrade --target "$CACHE/uv" uv 2>"$CACHE/uv.log" ||
            die "pip could not install uv (see $CACHE/uv.log). Install uv or python3-pip."
    fi
    export PATH=$CACHE/uv/bin:$PATH
fi
