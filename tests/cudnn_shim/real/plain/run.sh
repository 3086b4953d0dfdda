#!/bin/bash
# usage: run.sh PROGRAM SHIM   Runs a cuDNN program alone, then with the shim, which must take every call.
set -eu
log=$(mktemp)
trap 'rm -f "$log"' EXIT

"$1"
status=0
HALOCONV_LOG=1 LD_PRELOAD=$2 "$1" 2>"$log" || status=$?
if [ "$status" -ne 0 ] || grep 'left to cuDNN' "$log" || ! grep -q '^haloconv check' "$log"; then
  tail -n 20 "$log"
  exit 1
fi
