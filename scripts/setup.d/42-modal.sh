# shellcheck shell=bash
# The stand-in for Modal makes its sandboxes with bubblewrap, nsenter and pgrep.

need_apt nsenter util-linux
need_apt pgrep procps
