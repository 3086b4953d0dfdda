#!/usr/bin/env bash
# Installs a build, moves the copy, and builds the examples against it as an outside project would.
set -euo pipefail
cmake=$1 sources=$2 build=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset DESTDIR

"$cmake" --install "$build" --prefix "$work/installed"
prefix="$work/moved here"
mv "$work/installed" "$prefix"

# The headers promise older standards than the library is written in.
for example in c cpp; do
  cp -r "$sources/examples/$example" "$work/$example"
  "$cmake" -S "$work/$example" -B "$work/$example/build" --no-warn-unused-cli -DCMAKE_PREFIX_PATH="$prefix" \
    -DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON -DCMAKE_{C,CXX}_FLAGS="-Wall -Wextra -Wpedantic -Werror" \
    -DCMAKE_C_STANDARD=99 -DCMAKE_CXX_STANDARD=11
  "$cmake" --build "$work/$example/build"
done
strictly=(-fsyntax-only -Wall -Wextra -Wpedantic -Werror -I "$prefix/include")
"${CC:-cc}" -std=c99 "${strictly[@]}" -x c "$prefix"/include/haloconv/*.h
"${CXX:-c++}" -std=c++11 "${strictly[@]}" -x c++ "$prefix"/include/haloconv/*.hpp

diff <("$work/c/build/example_c" | tail -n +2) - <<'EXPECTED'
  0  3  3  0 -3 -3  0  0
  0  4  4  0 -4 -4  0  0
  0  4  4  0 -4 -4  0  0
  0  3  3  0 -3 -3  0  0
EXPECTED
"$work/cpp/build/example_cpp"
"$prefix/bin/haloconv" --version

# The library exports the functions that its headers declare, and else only those private to its PyTorch package.
diff <(nm --dynamic --defined-only --format=just-symbols "$(find "$prefix" -name libhaloconv.so)" |
  grep -v '^haloconv_torch_' | sort) \
  <(sed -n 's/^HALOCONV_API .* \(haloconv_[a-z_]*\)(.*/\1/p' "$prefix"/include/haloconv/*.h | sort)
