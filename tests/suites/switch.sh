# shellcheck shell=bash
# Functions for the script of OVS's tests, which reads this file.

# Usage: start_switch [OVS_VSCTL_ARGUMENT...]
start_switch() {
    local flags=(--rundir "$PWD")
    [[ $SUITE != dummy ]] || flags+=(--enable-dummy)
    # A daemon that outlives its test holds the log open, and the script waits for that.
    # shellcheck disable=SC2016
    on_exit 'kill -KILL $(cat *.pid 2>/dev/null) 2>/dev/null'
    (setsid "$VSWITCH_BIN/vswitchd" "${flags[@]}" </dev/null >ovs-vswitchd.log 2>&1 &)
    within 30 test -S db.sock -a -s ovs-vswitchd.pid && ovs-vsctl --no-wait init "$@"
}

# Warnings are worded otherwise than OVS's, so only a panic or an unclean stop fails a test.
stop_switch() {
    local process
    process=$(<ovs-vswitchd.pid)
    grep -A 1 panicked ovs-vswitchd.log
    ovs-appctl exit --cleanup && within 30 test ! -e "/proc/$process"
}

# Usage: within SECONDS COMMAND...    Repeats the command until it succeeds.
within() {
    local end=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS <= end)) || return 1
        sleep 0.05
    done
}

# In the place of OVS's own, which waits in steps of a second. Real hosts may need all of its time.
ovs_wait() {
    local seconds=30
    [[ $SUITE != dummy ]] || seconds=5
    within $seconds ovs_wait_cond && return
    echo "$1: gave up waiting $2"
    ovs_wait_failed
    at_fn_log_failure
}
