#!/bin/sh
# Moves the working files from one snapshot to another. Exits 75, having changed
# nothing, if a file that it would touch has been edited since.
# usage: push.sh STORE FROM TO
set -eu
store=$1
git --git-dir="$store" index-pack --stdin <"$store.in" >/dev/null
rm "$store.in"
git --git-dir="$store" --work-tree=. read-tree -m -u "$2" "$3" || exit 75
