#!/usr/bin/env bash
# Install the last commit outside the checkout, from a wheel built from the sdist and from a git
# URL, with no extras, and train with each.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export MMDATA_CACHE="$work/cache"

git clone -q "$root" source
"$root/.venv/bin/python" -m build --outdir dist source >/dev/null

for package in "$(echo "$work"/dist/*.whl)" "git+file://$root"; do
  rm -rf env work_dirs
  "${PYTHON:-python3}" -m venv env
  env/bin/pip install -q -c "$root/requirements/pins.txt" "$package"
  env/bin/python -c 'import cv2' 2>/dev/null ||
    { env/bin/pip uninstall -qy opencv-python && env/bin/pip install -q opencv-python-headless; }
  env/bin/mmdata train reid_triplet --cfg-options train_cfg.max_iters=20
  grep mAP work_dirs/reid_triplet/metrics.json
done
