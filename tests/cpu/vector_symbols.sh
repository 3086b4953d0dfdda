#!/bin/bash
# usage: vector_symbols.sh NM ARCHIVE
# Code compiled for wide vectors must define only its tables. The linker could pick any function that it shares with
# other files, and that copy would crash processors without those vectors.
set -euo pipefail
symbols=$("$1" --print-file-name --demangle --defined-only --extern-only "$2" | grep -E ':avx(2|512)\.cpp\.o:')
! grep -E ' [TW] ' <<<"$symbols"
