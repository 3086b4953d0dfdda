# shellcheck shell=bash
# Shared by the scripts beside it. Nothing here uses the network unless something is missing.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

say() { printf '\n== %s\n' "$*"; }
have() { command -v "$1" >/dev/null; }

# PACKAGE:PROOF, where the proof that it is installed is a header, a function that succeeds, or any of some commands.
build_packages=(
  "g++:g++"
  "cmake:cmake"
  "ninja-build:ninja make"
  "libfmt-dev:<fmt/core.h>"
  "libcli11-dev:<CLI/CLI.hpp>"
  "nlohmann-json3-dev:<nlohmann/json.hpp>"
  "libkissfft-dev:<kissfft/kissfft.hh>"
  "zlib1g-dev:<zlib.h>"
)
test_packages=(
  "libgtest-dev:<gtest/gtest.h>"
  "libgmock-dev:<gmock/gmock.h>"
  "libclang1:has_libclang"
  "python3:python3"
)
# Without these, some tests skip.
optional_test_packages=(
  "ccache:ccache"
  "clang:clang++"
  "libclang-rt-dev:has_libfuzzer"
)

has_libclang() { compgen -G "/usr/lib/llvm-*/lib/libclang.so.1" >/dev/null; }
has_wine64() { [[ -x /usr/lib/wine/wine64 ]]; }
has_libfuzzer() { compgen -G "$(clang++ -print-runtime-dir 2>/dev/null)/libclang_rt.fuzzer*.a" >/dev/null; }

is_installed() {
  local command
  if [[ $1 == '<'* ]]; then
    printf '#if !__has_include(%s)\n#error\n#endif\n' "$1" | "${CXX:-g++}" -E -x c++ - &>/dev/null
    return
  fi
  if declare -F "$1" >/dev/null; then
    "$1"
    return
  fi
  for command in $1; do have "$command" && return; done
  return 1
}

apt_install() {
  local as_root=()
  [[ $EUID == 0 ]] || as_root=(sudo)
  if ! have apt-get || ! have "${as_root[0]:-env}"; then
    echo "Install these packages (by their Debian names), then run this again: $*" >&2
    return 3
  fi
  say "Installing $*"
  # One unreachable source need not stop the others from serving.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

require_packages() {
  local entry missing=()
  for entry; do is_installed "${entry#*:}" || missing+=("${entry%%:*}"); done
  [[ ${#missing[@]} == 0 ]] || apt_install "${missing[@]}"
}

require_micromamba() {
  have micromamba && return
  echo "$0 needs micromamba: see https://mamba.readthedocs.io" >&2
  return 3
}

# Prints the requirements that python3 has in no version. A version that is there is never replaced.
absent_requirements() {
  python3 - "$@" <<'PYTHON'
import importlib.metadata, sys
for requirement in sys.argv[1:]:
    try:
        importlib.metadata.distribution(requirement.split("==")[0])
    except importlib.metadata.PackageNotFoundError:
        print(requirement)
PYTHON
}

make_environment() {
  [[ ! -x $1/bin/pip ]] || return 0
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv || return
  python3 -m venv "$1"
}

enter_environment() { export VIRTUAL_ENV=$1 PATH=$1/bin:$PATH; }

# Leaves a python3 with the given requirements first on the path: the active virtual environment, else the system's
# if it has them all, else .venv. The library looks for NVRTC in $VIRTUAL_ENV.
require_python() {
  local absent
  require_packages python3:python3 || return
  if [[ -z ${VIRTUAL_ENV:-} ]]; then
    [[ -n $(absent_requirements "$@") ]] || return 0
    make_environment .venv || return
  fi
  local environment=${VIRTUAL_ENV:-$PWD/.venv}
  mapfile -t absent < <(enter_environment "$environment" && absent_requirements "$@")
  if [[ ${#absent[@]} != 0 ]]; then
    say "Installing ${absent[*]} in $environment"
    "$environment/bin/python3" -m pip install --quiet --no-compile "${absent[@]}" || return
  fi
  enter_environment "$environment"
}

require_test_python() {
  local requirements
  mapfile -t requirements <tests/requirements.txt
  require_python "${requirements[@]}"
}

# Prints the path of the NVRTC 12 among python3's packages, if there is one.
nvrtc_12() {
  python3 -c 'import glob, sys
print(next((file for folder in sys.path for file in glob.glob(glob.escape(folder) + "/nvidia/*/lib/libnvrtc.so.12")), ""))'
}

build_folder=build
# Otherwise ccache does not store what uses a precompiled header.
export CCACHE_SLOPPINESS=pch_defines,time_macros
# Otherwise it preprocesses each new file once more.
export CCACHE_DEPEND=1

is_configured() { [[ -f $build_folder/build.ninja || -f $build_folder/Makefile ]]; }

configure() {
  local first_time=()
  if [[ ! -f $build_folder/CMakeCache.txt ]]; then
    if have ninja; then first_time+=(-G Ninja); fi
    if have ccache; then first_time+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  fi
  cmake -S . -B "$build_folder" --log-level=WARNING "${first_time[@]}" "$@"
}

# shellcheck disable=SC2120 # Its arguments are optional.
configure_with_tests() {
  require_packages "${build_packages[@]}" "${test_packages[@]}"
  require_packages "${optional_test_packages[@]}" || [[ -z ${CI:-} ]]
  configure -DHALOCONV_BUILD_TESTS=ON "$@"
}

jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

build() {
  say "Building in $build_folder/"
  cmake --build "$build_folder" --parallel "$jobs" --target "$@"
}

run_pytest() {
  local in_parallel=()
  if python3 -c 'import xdist' 2>/dev/null; then in_parallel=(--numprocesses "$((jobs < 8 ? jobs : 8))" --dist loadfile); fi
  # Packages are installed uncompiled. With no bytecode kept, each process would compile PyTorch's Python again.
  PYTHONDONTWRITEBYTECODE='' PYTHONPYCACHEPREFIX=$PWD/build/bytecode HALOCONV_CACHE_DIR=$PWD/build/kernel-cache \
    python3 -m pytest "${in_parallel[@]}" "$@"
}
