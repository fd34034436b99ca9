# shellcheck shell=dash
# A job of init's, for a machine with 16 CPUs and no cgroup v1. See test_cpus.py.
mount -t cgroup2 none /sys/fs/cgroup
mkdir /sys/fs/cgroup/watched

# on_each_cpu OPTION...
on_each_cpu() {
    start_recorder -F 99 "$@"
    sh -c 'echo $$ >/sys/fs/cgroup/watched/cgroup.procs
        for cpu in $(seq 0 15); do taskset -c $cpu alpha 3000 & done; wait'
    stop_recorder
}

scenario own-spaces on_each_cpu -a --off-cpu
scenario shared-spaces on_each_cpu --cgroup /watched --off-cpu --memory 16M
