#!/usr/bin/env bash
# Writes the man page and shell completions below DIR, laid out as in /usr/share.
#
#   extras.sh DIR [GIT-PCC]    without GIT-PCC, builds the checkout's own
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

share=${1:?usage: extras.sh DIR [GIT-PCC]}
program=${2:-$root/.cache/bin/git-pcc}
[[ $# -gt 1 ]] || build_static "$program" .

# write FILE ARG... keeps the old file if the program fails.
write() {
	local text
	text=$("$program" "${@:2}")
	mkdir -p "$share/${1%/*}"
	printf '%s\n' "$text" >"$share/$1"
}

write man/man1/git-pcc.1 man
write bash-completion/completions/git-pcc completion bash
write zsh/site-functions/_git-pcc completion zsh
write fish/vendor_completions.d/git-pcc.fish completion fish
