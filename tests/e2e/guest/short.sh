# shellcheck shell=dash
# A job of init's: loads every BPF program, and uses each kind once. See test_compilers.py.
SCRIPT='
import time
def crunch(turns): return sum(range(turns))
def doze(): time.sleep(0.05)
def outer():
    end = time.process_time() + 0.8
    while time.process_time() < end: sorted([100000], key=crunch)
    doze()
outer()'

record_and_look() {
    ringside doctor >doctor.txt
    # shellcheck disable=SC2016 # the inner shell expands it
    ringside record -q -F 199 --off-cpu sh -c 'game 20 1 >/dev/null; omega 500
        cat /proc/$PPID/fdinfo/* >fdinfo 2>/dev/null
        echo 0 >/cgroups/moved/cgroup.procs; python3 -S -c "$1"' - "$SCRIPT"
    alpha 600000 &
    busy=$!
    sleep 1
    ringside snapshot --json -p $busy >snapshot.json
    kill $busy
}

# As in a pod. libbpf needs this capability to look for a type that the kernel itself lacks.
without_sys_admin() {
    echo 2 >/proc/sys/kernel/perf_event_paranoid
    capsh --drop=cap_sys_admin --shell=/bin/ringside -- record -q --off-cpu true
}

mkdir /cgroups
mount -t cgroup2 none /cgroups
mkdir /cgroups/moved
scenario look record_and_look
# It comes from the kernel's command line.
[ -n "${RINGSIDE_WITHOUT-}" ] || scenario confined without_sys_admin
