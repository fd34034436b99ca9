# shellcheck shell=dash
# A job of init's: loads every BPF program, and uses each kind once. See test_kernels_briefly.py.
record_and_look() {
    alpha 600000 &
    busy=$!
    ringside record -q -F 199 --off-cpu sh -c 'game 20 1 >/dev/null; omega 500'
    ringside snapshot --json -p $busy >snapshot.json
    kill $busy
}

scenario short record_and_look
