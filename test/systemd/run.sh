#!/bin/bash
# Tests `service` against real system and user managers. Needs root, systemd and a build. Arguments go to vitest.
set -euo pipefail
exec "$(dirname "$0")/machine.sh" node_modules/.bin/vitest run --config test/systemd/vitest.config.ts --dir test/systemd "$@"
