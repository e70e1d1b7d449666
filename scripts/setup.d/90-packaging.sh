# shellcheck shell=bash
# The built packages and the workflow linter, for the packaging tests.

export TOOLBERTH_DIST=$SCRATCH/dist
in_background build scripts/build "$TOOLBERTH_DIST"
has actionlint || need_conda actionlint actionlint
