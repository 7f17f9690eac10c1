#!/usr/bin/env bash
# Runs the engine's tests on a Windows build of Python, under Wine. The arguments are pytest's.
# Wine has Windows' rules for open files, locks and paths. It shows nothing of access lists, long paths or CUDA.
set -euo pipefail
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)"
home="$root/.wine"
export WINEPREFIX="$home/prefix" WINEARCH=win64 WINEDEBUG=-all LANG=C.UTF-8
# Microsoft's own C and C++ libraries come with conda's Python. Wine's lack functions, and garble non-ASCII paths.
export WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=d;ucrtbase,msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait,vcruntime140,vcruntime140_1=n,b"

set_up() {
    if ! command -v micromamba >/dev/null; then
        echo "Install micromamba first. It fetches Python for Windows from conda-forge." >&2
        exit 1
    fi
    echo "Installing into $home (first run only) ..." >&2
    rm -rf "$home"
    micromamba create --yes --quiet --prefix "$home/tools" --channel conda-forge uv
    micromamba create --yes --quiet --prefix "$home/python" --channel conda-forge --platform win-64 python=3.12
    # Both call functions that Wine 8 lacks, and Python does without them.
    rm "$home/python/DLLs/_wmi.pyd"
    echo 'import _winapi; del _winapi.CopyFile2' >"$home/python/Lib/site-packages/sitecustomize.py"
    WINEDLLOVERRIDES="mscoree=;mshtml=" wine winecfg -v win10
}

# uv chooses dependencies as Windows would; pip would go by this computer. The first four versions are Slicer 5.12's.
# Later releases of safetensors and hypothesis need bcryptprimitives.dll, which Wine 8 lacks.
install() {
    "$home/tools/bin/uv" pip install --quiet --target "$home/python/Lib/site-packages" \
        --python-platform windows --python-version 3.12 --only-binary :all: \
        --requirements "$root/pyproject.toml" --constraints "$root/constraints.txt" \
        numpy==2.4.6 pillow==12.2.0 pydicom==3.0.2 scipy==1.17.1 \
        safetensors==0.4.3 hypothesis==6.140.0 pydicom-data pytest tensorboard
}

[ -f "$WINEPREFIX/system.reg" ] || set_up
install
export PYTHONPATH="Z:$root/MRSynthesis" WINEPATH="Z:$home/python/Library/bin" KMP_AFFINITY=disabled OMP_NUM_THREADS=1
cd "$root"
# Python cannot start under Wine on a terminal's or a file's handles, so it is given pipes.
wine "$home/python/python.exe" -m pytest --override-ini=testpaths=Testing/engine "$@" </dev/null 2>&1 | cat
