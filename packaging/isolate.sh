#!/bin/sh
# Takes some functions out of a static library, as one object in which no other name is global.
# A program that links dotrt statically can then have its own LIBXSMM, of any version.
#
# usage: isolate.sh OUTPUT ARCHIVE 'NAME...' OBJCOPY CC...
set -eu

output=$1 archive=$2 names=$3 objcopy=$4
shift 4

for name in $names; do
    set -- "$@" "-Wl,--undefined=$name"
done
"$@" -r -nostdlib -Wl,-d -o "$output" "$archive"

set --
for name in $names; do
    set -- "$@" "--keep-global-symbol=$name"
done
"$objcopy" "$@" "$output"
