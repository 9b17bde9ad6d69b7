
# Bash has no hook before a command, so this adds to the DEBUG trap. PS0, which bash expands
# once a line has been entered, arms it for one call.
_gputop_preexec() {
    if ((_gputop_armed)); then
        _gputop_armed=0
        if ((_gputop_tracing)); then
            set +T
            _gputop_tracing=0
        fi
        _gputop_sync || :
    fi
}

_gputop_prompt() {
    local last=$? trap
    # Still armed: this is the first prompt, or something has replaced the trap.
    if ((_gputop_armed)); then
        eval "trap=($(trap -p DEBUG))"
        if [[ ${trap[2]-} != *_gputop_preexec* ]]; then
            trap -- "${trap[2]:+${trap[2]}$'\n'}"'_gputop_preexec "$_"' DEBUG
        fi
        _gputop_armed=0
    fi
    [[ ${PS0-} == *_gputop_armed* ]] || PS0='${_gputop_shell:0:(_gputop_armed=1)*0}'${PS0-}
    _gputop_sync || :
    # A line that starts with a subshell meets the trap only while tracing is on.
    if [[ $- != *T* ]]; then
        set -T
        _gputop_tracing=1
    fi
    return $last
}

if [[ $- == *i* ]]; then
    declare -ft _gputop_prompt
    _gputop_shell=bash _gputop_armed=1 _gputop_tracing=${_gputop_tracing-0}
    if [[ ${PROMPT_COMMAND[*]-} != *_gputop_prompt* ]]; then
        PROMPT_COMMAND=${PROMPT_COMMAND:+$PROMPT_COMMAND$'\n'}_gputop_prompt
    fi
    _gputop_sync || :
else
    _gputop_shell=bash
    _gputop_sync 2>/dev/null || :
fi
