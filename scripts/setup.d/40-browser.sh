# shellcheck shell=bash
# Chromium, for the browser environment.

in_background chromium need_apt chromium chromium
