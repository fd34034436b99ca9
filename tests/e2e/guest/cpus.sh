# shellcheck shell=dash
# A job of init's: CPUs that come and go, and throttling. See test_cpus.py.
# The machine has four CPUs, of which two were started, and room for twelve.

# cpu NUMBER 0|1
cpu() {
    echo "$2" >"/sys/devices/system/cpu/cpu$1/online"
}

# Waits until the recorder has this many perf events, and keeps them.
await_timers() {
    for _ in $(seq 30); do
        sleep 1
        [ "$(stat -c %N "/proc/$recorder"/fd/* 2>&1 | grep -c 'anon_inode:.perf_event')" != "$1" ] || return 0
    done
    echo "the recorder never had $1 perf events" >&2
}

# Each program starts on its CPU and is gone within moments, so only the side band tells of it.
# Every online CPU has a side band, that side band's bell, and a timer.
shuffle() {
    taskset -c 1 alpha 2000
    cpu 1 0
    await_timers 3
    cpu 1 1
    cpu 3 1
    await_timers 9
    taskset -c 1 beta 2000
    taskset -c 3 delta 2000
    # As when a machine sleeps: the recorder never sees the CPU away.
    kill -STOP "$recorder"
    cpu 1 0
    cpu 1 1
    kill -CONT "$recorder"
    cpu 3 0
    await_timers 6
    taskset -c 1 omega 2000
}

# Until its tables are built, the recorder's own samples and waits each carry a stack copy. An
# emulated CPU drains those no faster than they come, so the rings must hold them.
whole_machine() {
    start_recorder -a -F 499 --off-cpu --ring-size 16M
    shuffle
    stop_recorder
}

in_the_daemon() {
    read -r self _ </proc/self/stat
    ringside daemon --socket socket 2>daemon.txt &
    recorder=$!
    until ringside ctl --socket socket start main -F 499 -p "$self" -o ringside.trace >/dev/null 2>&1; do
        kill -0 $recorder
        sleep 0.5
    done
    shuffle
    ringside ctl --socket socket stop main >/dev/null 2>&1
    stop_recorder
}

# Its siblings keep their numbers.
gap_at_the_start() {
    cpu 2 1
    cpu 1 0
    ringside record -q -F 499 sh -c 'taskset -c 0 alpha 2000; taskset -c 2 omega 2000'
    cpu 1 1
    cpu 2 0
}

no_room() {
    start_recorder -a -F 499 --memory 32M --ring-size 8M
    cpu 2 1
    await_timers 8
    taskset -c 1 alpha 2000
    stop_recorder
    cpu 2 0
}

# The kernel lowers this limit by itself when samples take too long.
throttled() {
    read -r self _ </proc/self/stat
    start_recorder -F 2000 -p "$self"
    echo 250 >/proc/sys/kernel/perf_event_max_sample_rate
    alpha 4000
    stop_recorder
}

# A CPU that has no ticks gets throttled at any rate.
idle() {
    echo 2000 >/proc/sys/kernel/perf_event_max_sample_rate
    sleep 60 &
    ringside record -q -d 3 -p $!
    kill $!
}

scenario record whole_machine
scenario daemon in_the_daemon
scenario gap gap_at_the_start
scenario no-room no_room
scenario idle idle
scenario throttled throttled
