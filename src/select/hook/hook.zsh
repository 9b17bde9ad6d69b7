
_gputop_preexec() {
    emulate -L zsh
    _gputop_sync || :
}

_gputop_shell=zsh
if [[ -o interactive ]]; then
    autoload -Uz add-zsh-hook
    add-zsh-hook preexec _gputop_preexec
    _gputop_preexec
else
    _gputop_preexec 2>/dev/null
fi
