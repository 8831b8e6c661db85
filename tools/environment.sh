# Sourced by the scripts in this folder: goes to the repository root and names the environment.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Outside the checkout, so that every clone shares one copy of PyTorch and NVIDIA's libraries.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/oneflow
venv=$cache/venv
jobs=${JOBS:-$(nproc)}

export PATH=$venv/bin:$PATH
export PIP_DISABLE_PIP_VERSION_CHECK=1

step() { printf '\n==> %s\n' "$*" >&2; }
