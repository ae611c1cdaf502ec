#compdef git-pcc
#description run Claude Code sessions in parallel, in sandboxes

# zsh's completion for git calls _git-pcc by this name.
_git-pcc() {
  local line
  local -a lines candidates
  lines=("${(@f)$(git-pcc __complete -- "${(@Q)words[2,CURRENT]}" 2>/dev/null)}")
  if [[ $lines[1] == files ]]; then
    _files
    return
  fi
  for line in "${(@)lines[2,-1]}"; do
    line=${${line//\\/\\\\}//:/\\:}
    candidates+=("${${line%$'\t'}/$'\t'/:}")
  done
  _describe 'git pcc' candidates
}

# Either loaded from fpath at the first tab, or sourced.
if [[ $funcstack[1] == _git-pcc ]]; then
  _git-pcc "$@"
else
  compdef _git-pcc git-pcc
fi
