#!/bin/sh
if grep -n '^echo [^"]*\$' greet.sh; then
	echo "lint: quote the variable above" >&2
	exit 1
fi
