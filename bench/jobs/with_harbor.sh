#!/bin/sh
# Runs the oracle $1 times, and prints the numbers of trials that passed and that finished.
set -e
export HARBOR_TELEMETRY=0 LITELLM_LOCAL_MODEL_COST_MAP=True
jobs=$(mktemp -d)
harbor run --path container_task --agent oracle --env podman --n-attempts "$1" --n-concurrent 1 --jobs-dir "$jobs" --quiet >&2
cat "$jobs"/*/*/verifier/reward.txt >rewards
rm -rf "$jobs"
echo "$(grep -cx 1 rewards) $(wc -l <rewards)"
