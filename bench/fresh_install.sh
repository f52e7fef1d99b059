#!/usr/bin/env bash
# Installs the last commit from a wheel and from a git URL, in new environments outside the
# checkout, and trains two examples in each:  fresh_install.sh PYTHON [PYTHON ...]
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

git clone --quiet "$checkout" clone
"$1" -m pip wheel --quiet --no-deps ./clone
cp -r clone/examples .
wheel=$(echo "$folder"/refluid-*.whl)
for python in "$@"; do
  for source in "file://$wheel" "git+file://localhost$folder/clone"; do
    "$python" -m venv --clear environment
    environment/bin/pip install --quiet --no-compile "refluid[examples] @ $source"
    echo "$("$python" --version), ${source%%:*}"
    environment/bin/refluid run examples/tagger.py | grep accuracy
    environment/bin/refluid run examples/syllables_dygraph.py | tail -n 1
  done
done
