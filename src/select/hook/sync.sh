# Calls gputop only when the selection file or a mask variable has changed, or a retry is due.
_gputop_sync() {
    local last=$? saved=
    if [[ -r ${_gputop_file-} ]]; then
        IFS= read -r -d '' saved <"$_gputop_file" || :
    elif [[ -e ${_gputop_file-} ]]; then
        saved=unreadable
    fi
    if [[ "$saved/@SIGNATURE@" != "${_gputop_seen-}" ]] ||
        { [[ -n ${_gputop_failed-} ]] && ((SECONDS >= _gputop_retry)); }; then
        local file=${_gputop_file-}
        eval "$(@GPUTOP@ env --hook --shell "$_gputop_shell" </dev/null)"
        _gputop_seen="$saved/@SIGNATURE@"
        _gputop_retry=$((SECONDS + 30))
        # The text that was read belongs to another file, so read the right one.
        if [[ ${_gputop_file-} != "$file" ]]; then _gputop_sync || :; fi
    fi
    return $last
}
