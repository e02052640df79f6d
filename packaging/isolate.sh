#!/bin/sh
# Takes some functions out of a static library, as one object in which no other name is global.
# LIBXSMM also defines names such as __real_malloc, which would break a program that uses --wrap.
# Its calls of each OLD function go to NEW.
#
# usage: isolate.sh OUTPUT ARCHIVE 'NAME...' 'OLD=NEW...' OBJCOPY CC...
set -eu

output=$1 archive=$2 names=$3 redirections=$4 objcopy=$5
shift 5

for name in $names; do
    set -- "$@" "-Wl,--undefined=$name"
done
"$@" -r -nostdlib -Wl,-d -o "$output" "$archive"

set --
for name in $names; do
    set -- "$@" "--keep-global-symbol=$name"
done
for redirection in $redirections; do
    set -- "$@" "--redefine-sym=$redirection"
done
"$objcopy" "$@" "$output"
