/*
 * The handshake between BPF writers, the drain thread and a pause, for spin.
 *
 *     writer    bpf/core/ring.h: raise the count; read the gate; read the clock; write;
 *               lower the count
 *     drain     user/kernel/rings.c: read the clock; read the count; empty the ring; if the count
 *               was 0, that time is the watermark
 *     control   user/recording/slot.c: close the gate; see each count at 0; the pause has begun
 *
 * Two things must hold: no record turns up behind its CPU's watermark, and none is timed or written
 * within a pause. Memory is sequentially consistent here, as the atomics make these accesses.
 *
 * Each -D takes one part of the handshake out, and spin must then find a fault:
 *
 *     NO_MARK        writers do not raise the count
 *     MARK_LATE      they raise it after reading the gate and the clock
 *     CLOCK_LATE     the drain reads the clock after the count
 *     NO_WAIT        a pause does not wait for writers
 */
#ifndef CPUS
#define CPUS 1
#endif
#ifndef NESTING
#define NESTING 2 /* writers on each CPU: a scheduler event, and a sample that interrupts it */
#endif
#define ROUNDS 2
#define NONE 255

byte now;
bool gate = true;
bool paused;
byte in_flight[CPUS];
byte oldest[CPUS] = NONE; /* the earliest time among the ring's records */
byte watermark[CPUS];

inline read_clock(time)
{
    atomic { now++; time = now }
}

active [CPUS * NESTING] proctype writer()
{
    byte cpu = _pid / NESTING;
    byte time;
    bool open;
#if !defined(NO_MARK) && !defined(MARK_LATE)
    in_flight[cpu]++;
#endif
    open = gate;
    if
    :: open -> atomic { read_clock(time); assert(!paused) }
    :: else
    fi;
#ifdef MARK_LATE
    in_flight[cpu]++;
#endif
    atomic {
        if
        :: open ->
            assert(!paused);
            oldest[cpu] = (time < oldest[cpu] -> time : oldest[cpu])
        :: else
        fi
    };
#ifndef NO_MARK
    in_flight[cpu]--
#endif
}

active proctype drain()
{
    byte round, cpu, time;
    bool quiet;
    for (round : 1 .. ROUNDS) {
        for (cpu : 0 .. CPUS - 1) {
#ifndef CLOCK_LATE
            read_clock(time);
#endif
            quiet = in_flight[cpu] == 0;
            atomic { assert(oldest[cpu] > watermark[cpu]); oldest[cpu] = NONE };
#ifdef CLOCK_LATE
            read_clock(time);
#endif
            watermark[cpu] = (quiet -> time : watermark[cpu])
        }
    }
}

active proctype control()
{
    byte cpu;
    gate = false;
#ifndef NO_WAIT
    for (cpu : 0 .. CPUS - 1) {
        in_flight[cpu] == 0
    };
#endif
    paused = true;
    paused = false;
    gate = true
}
