# shellcheck shell=dash
# A job of init's: whole-machine recordings, modules, cgroups and sysctls. See test_kernels.py.

hidden_symbols() {
    echo 2 >/proc/sys/kernel/kptr_restrict
    ringside record -q sh -c 'alpha 400; dd if=/dev/zero of=/dev/null bs=1M count=300 2>/dev/null'
}

use_overlay() {
    mkdir lower upper scratch merged
    mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=scratch none merged
    dd if=/dev/zero of=merged/file bs=512 count=60000 2>/dev/null
    umount merged
    rm -r lower upper scratch merged
}

# kernel_module before|during: when it is loaded.
kernel_module() {
    [ "$1" = during ] || insmod /modules/*-overlay.ko
    start_recorder -a
    [ "$1" = before ] || insmod /modules/*-overlay.ko
    use_overlay
    stop_recorder
    rmmod overlay
}

# in_cgroup MOUNT_ARGUMENT...
in_cgroup() {
    mount "$@" none /sys/fs/cgroup
    mkdir -p /sys/fs/cgroup/watched/nested
    start_recorder --cgroup /watched
    sh -c 'echo $$ >/sys/fs/cgroup/watched/nested/cgroup.procs; exec alpha 400'
    omega 200
    stop_recorder
    rmdir /sys/fs/cgroup/watched/nested /sys/fs/cgroup/watched
}

whole_host() {
    mkfifo input
    alpha <input >/dev/null &
    earlier=$!
    exec 3<>input
    start_recorder -a
    echo 400 >&3
    unshare -p -f omega 400
    stop_recorder
    kill $earlier
    rm input
}

held_and_waiting() {
    alpha 60000 &
    busy=$!
    sleep 1
    ringside snapshot --json -p $busy >snapshot.json
    ringside suspend -d 100ms -p $busy 2>suspend.txt
    ringside suspend -p 2 2>kernel-thread.txt || true
    kill $busy
    ringside record -q --off-cpu -F 99 game 20 1 >/dev/null
}

# An emulated CPU takes seconds to load the programs.
ctl() {
    ringside ctl --socket socket "$@" --timeout 2m >/dev/null
}

count_bpf_objects() {
    stat -c %N "/proc/$recorder"/fd/* 2>&1 | grep -c 'anon_inode:.*\(bpf\|perf_event\)' || true
}

# Two recordings, so that each sample must find its own. Only the second is paused.
paused_and_detached() {
    read -r self _ </proc/self/stat
    ringside daemon --socket socket 2>daemon.txt &
    recorder=$!
    until ctl start other -F 97 -p "$self" -o other.trace 2>/dev/null; do
        kill -0 $recorder
        sleep 0.5
    done
    {
        ctl start main -F 499 --off-cpu -p "$self" -o ringside.trace
        alpha 1000
        ctl pause main
        omega 1000
        ctl unpause main
        alpha 1000
        count_bpf_objects >attached.txt
        ctl detach
        count_bpf_objects >detached.txt
        ctl attach
        ctl start again -F 499 -p "$self" -o again.trace
        alpha 1000
    } 2>ctl.txt
    stop_recorder
}

burn() {
    echo "$1" >&3
    read -r _ <&4
}

# The recorder is stopped while its small rings fill.
overrun() {
    mkfifo input output
    alpha <input >output &
    worker=$!
    exec 3>input 4<output
    start_recorder -F 499 --ring-size 128K --unwind user -p $worker
    burn 1000
    kill -STOP "$recorder"
    burn 1000
    kill -CONT "$recorder"
    burn 2000
    stop_recorder
    kill $worker
    rm input output
}

# As in a container.
little_locked_memory() {
    ulimit -l 64
    /bin/setpriv --bounding-set=-sys_resource --inh-caps=-sys_resource ringside record -q alpha 400
}

locked_down() {
    [ -e /sys/kernel/security/lockdown ] || mount -t securityfs none /sys/kernel/security
    echo "$1" >/sys/kernel/security/lockdown
    ringside doctor
}

scenario doctor ringside doctor
for mode in auto user; do
    scenario "$mode" ringside record -q --unwind $mode alpha 1500
    scenario "signal-$mode" ringside record -q --unwind $mode stacks signal 600
done
scenario python ringside record -q -F 199 python3 -S -c '
import time
def crunch(turns): return sum(range(turns))
def outer():
    end = time.process_time() + 2
    while time.process_time() < end: sorted([100000], key=crunch)
outer()'
scenario go ringside record -q -F 199 sh -c 'chain c 3000 </dev/null >/dev/null'
scenario deep ringside record -q -F 199 stacks recurse 3000 1000
scenario whole-host whole_host
scenario waiting held_and_waiting
scenario module-before kernel_module before
scenario module-during kernel_module during
scenario cgroup-v2 in_cgroup -t cgroup2
umount /sys/fs/cgroup
scenario cgroup-v1-perf_event in_cgroup -t cgroup -o perf_event
umount /sys/fs/cgroup
scenario cgroup-v1-named in_cgroup -t cgroup -o none,name=own
umount /sys/fs/cgroup
scenario paused paused_and_detached
scenario overrun overrun
scenario locked-memory little_locked_memory
# Each of these changes the machine for whatever follows.
scenario hidden-symbols hidden_symbols
scenario lockdown-integrity locked_down integrity
scenario lockdown-confidentiality locked_down confidentiality
