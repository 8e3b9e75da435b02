#!/usr/bin/env bash
# Sweep the built-in MLP on a CSV file, with no Python to write. Further arguments are passed on.
set -euo pipefail

python -m gridtrain data=file "data.path='$(dirname "$0")/table.csv'" data.target=species \
    'data.drop=[id]' lr=1e-4,1e-3,1e-2 'seed=range(3)' steps=200 "$@"
