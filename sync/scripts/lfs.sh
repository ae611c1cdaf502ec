#!/bin/sh
# git-lfs's clean and smudge filters, for a place that may not have git-lfs.
# usage: lfs.sh clean|smudge STORE READ_ONLY_STORE
set -eu
mode=$1 store=$2 other_store=$3
header='version https://git-lfs.github.com/spec/v1'

mkdir -p "$store/tmp"
input=$store/tmp/pcc-$$
trap 'rm -f "$input"' EXIT
cat >"$input"
size=$(($(wc -c <"$input")))

# Sets place to where the content named by oid lies in a store.
locate() {
	first=${oid%"${oid#??}"} rest=${oid#??}
	place=objects/$first/${rest%"${rest#??}"}/$oid
}

oid=
if [ "$size" -lt 1024 ] && { read -r version && read -r _ id; } <"$input" && [ "$version" = "$header" ]; then
	oid=${id#sha256:}
	case $oid in '' | *[!0-9a-f]*) oid= ;; esac
fi

if [ "$mode" = smudge ] && [ -n "$oid" ]; then
	locate
	for content in "$store/$place" "${other_store:-$store}/$place"; do
		if [ -f "$content" ]; then
			cat "$content"
			exit
		fi
	done
fi
if [ "$mode" = smudge ] || [ -n "$oid" ] || [ "$size" -eq 0 ]; then
	cat "$input"
	exit
fi

if command -v sha256sum >/dev/null; then
	oid=$(sha256sum <"$input")
else
	oid=$(shasum -a 256 <"$input")
fi
oid=${oid%% *}
locate
if [ ! -f "$store/$place" ]; then
	mkdir -p "$store/${place%/*}"
	mv "$input" "$store/$place"
fi
printf '%s\noid sha256:%s\nsize %s\n' "$header" "$oid" "$size"
