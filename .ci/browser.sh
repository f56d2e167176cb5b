# shellcheck shell=bash
# Installs Chromium, unless $CHROMIUM names one, and sets $python to an interpreter with Playwright.
source .ci/python.sh

[ -n "${CHROMIUM:-}" ] || debian_programs chromium
