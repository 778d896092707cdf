#!/usr/bin/env bash
# Makes the environment on first use, then runs the demo, a task below, or `recprep ARGS`.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$root/.venv
# PyTorch and the other trainers are some gigabytes, so the tasks that need them have an environment of their own.
case "${1:-} ${2:-}" in test-trainers* | "bench trainers") venv=$root/.cache/trainers trainers=yes compile= ;; esac

find_python() {
  for python in ${PYTHON:-python3.11 python3.12 python3.13 python3}; do
    if "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  echo "recprep needs Python 3.11, 3.12 or 3.13. Install one, or set PYTHON to its path." >&2
  return 1
}

wanted=$(cat "$root/requirements.lock" "$root/setup.py" | cksum)
if [ "$(cat "$venv/installed" 2>/dev/null)" != "$wanted" ]; then
  echo "Setting up $venv (once; a few minutes)" >&2
  python=$(find_python)
  [ -x "$venv/bin/python" ] || "$python" -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check uv
  "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" ${compile---compile-bytecode} \
    --requirement "$root/requirements.lock" --editable "$root"
  if [ -n "${trainers:-}" ]; then
    uv_pip() { "$venv/bin/uv" pip "$1" --quiet --python "$venv/bin/python" "${@:2}"; }
    uv_pip install --constraint "$root/requirements.lock" --editable "$root[trainers]"
    # TorchRec asks for FBGEMM's CUDA build, which does not load without a GPU's driver.
    uv_pip uninstall fbgemm-gpu
    uv_pip install --no-deps 'fbgemm-gpu-cpu==1.9.*'
  fi
  [ -n "${trainers:-}" ] || "$venv/bin/recprep" compile
  echo "$wanted" >"$venv/installed"
fi
export PATH=$venv/bin:$PATH

case "${1:-demo}" in
  test | test-long)
    if [ "$1" = test ]; then length="not long"; else length=long; fi
    cd "$root" && exec pytest --numprocesses auto --maxprocesses 4 --dist loadfile \
      -m "$length and not (servers or trainers or isolated)" "${@:2}"
    ;;
  test-servers)
    cd "$root" && exec pytest -m servers "${@:2}" tests/pipelines/sources
    ;;
  test-trainers)
    cd "$root" && exec pytest -m trainers "${@:2}"
    ;;
  test-cluster)
    exec "$root/.ci/cluster" "${@:2}"
    ;;
  lint)
    cd "$root"
    ruff check .
    ruff format --check .
    # mypy needs the installed shape of the package.
    shape=$(mktemp -d)
    trap 'rm -r "$shape"' EXIT
    mkdir "$shape/recprep"
    ln -s "$root"/api/* "$root"/{pipelines,transforms,schemas} "$shape/recprep"
    cd "$shape" && mypy --config-file "$root/pyproject.toml" --cache-dir "$root/.mypy_cache" -p recprep
    ;;
  lock)
    cd "$root" && exec uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
      --extra dev setup.py --output-file requirements.lock
    ;;
  bench)
    cd "$root" && exec python -m benchmarks "${@:2}"
    ;;
  *)
    exec recprep "${@:-demo}"
    ;;
esac
