#!/bin/sh
# Makes the static library: one object, in which only the dotrt_ names stay global. The library's
# internal names are short, and would otherwise clash with the program's own.
#
# usage: archive.sh OUTPUT INTERNAL_ARCHIVE OBJCOPY AR CC...
set -eu

output=$1 internal=$2 objcopy=$3 ar=$4
shift 4

"$@" -r -nostdlib -o "$output.o" -Wl,--whole-archive "$internal"
"$objcopy" --wildcard --keep-global-symbol='dotrt_*' "$output.o"
rm -f "$output"
"$ar" rcsD "$output" "$output.o"
rm "$output.o"
