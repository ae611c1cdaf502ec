# Completion for git pcc. git's own completion calls _git_pcc by this name.
# shellcheck shell=bash

_git_pcc() {
	local start=1 current=${COMP_WORDS[COMP_CWORD]} kind value i
	if [[ ${COMP_WORDS[0]} != *git-pcc ]]; then
		# Past git's own options; an alias stands where "pcc" would.
		start=2
		for ((i = COMP_CWORD - 1; i > 0; i--)); do
			[[ ${COMP_WORDS[i]} == pcc ]] && start=$((i + 1))
		done
	fi
	[[ $current == = ]] && current=
	COMPREPLY=()
	{
		read -r kind
		while IFS=$'\t' read -r value _; do
			printf -v value %q "$value"
			[[ $value == "$current"* ]] && COMPREPLY+=("$value ")
		done
	} < <(git-pcc __complete -- "${COMP_WORDS[@]:start:COMP_CWORD-start}" "$current" 2>/dev/null)
	[[ $kind == files ]] || compopt +o default +o bashdefault 2>/dev/null
	return 0
}

complete -o default -o nospace -F _git_pcc git-pcc
