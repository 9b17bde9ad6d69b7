# Calls gputop only when the selection file or a mask variable has changed, or a retry is due.
function _gputop_sync --on-event fish_preexec
    set -l saved
    if test -r "$_gputop_file"
        read -z saved <$_gputop_file
    else if test -e "$_gputop_file"
        set saved unreadable
    end
    set -l now 0
    if test -n "$_gputop_failed"
        read -l uptime idle </proc/uptime
        set now $uptime
    end
    if test "$saved"/@SIGNATURE@ != "$_gputop_seen"; or test $now -gt "$_gputop_retry"
        set -l file "$_gputop_file"
        @GPUTOP@ env --hook --shell fish </dev/null | source
        set -g _gputop_seen "$saved"/@SIGNATURE@
        read -l uptime idle </proc/uptime
        set -g _gputop_retry (math $uptime + 30)
        # The text that was read belongs to another file, so read the right one.
        if test "$_gputop_file" != "$file"
            _gputop_sync
        end
    end
end

if status is-interactive
    _gputop_sync
else
    _gputop_sync 2>/dev/null
end
