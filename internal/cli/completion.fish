# Completion for git pcc.

function __git_pcc_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l name 1
    string match -q -- '*git-pcc' $words[1]; or set name (contains -i -- pcc $words)
    set -e words[1..$name]
    set -l lines (git-pcc __complete -- $words "$current" 2>/dev/null)
    if test "$lines[1]" = files
        __fish_complete_path "$current"
    else
        string join -- \n $lines[2..]
    end
end

complete -c git-pcc -f -a '(__git_pcc_complete)'
# fish's completion for git is meant to pass "git pcc" on to git-pcc, but that of 3.6.0 does not.
complete -c git -f -n '__fish_git_using_command pcc' -a '(__git_pcc_complete)'
