/*
 * The runtimes whose frames BPF walks. Each NAME has a struct rs_NAME in a header included here,
 * which tells its walker where a process keeps things, and a walker in bpf/runtimes/registry.h.
 */
#pragma once

#include "abi/runtimes/go/layout.h"
#include "abi/runtimes/jvm/layout.h"
#include "abi/runtimes/node/layout.h"
#include "abi/runtimes/perl/layout.h"
#include "abi/runtimes/php/layout.h"
#include "abi/runtimes/python/layout.h"
#include "abi/runtimes/ruby/layout.h"

#define RS_EACH_WALKED_RUNTIME(X) X(python) X(ruby) X(php) X(perl) X(jvm) X(node) X(go)
/* Those of them that take part in the native walk. A process can have only one. */
#define RS_EACH_STEPPED_RUNTIME(X) X(jvm)
/* Those whose NAME_resume_walk may find that a native walk's root has a caller on another stack. */
#define RS_EACH_RESUMING_RUNTIME(X) X(go)

#define RS_RUNTIME_MEMBER(name) struct rs_##name name;

/* The runtimes of one process. The recorder writes it, and BPF copies it to a forked child. */
struct rs_runtimes {
    __u64 image;   /* as in rs_stack_event */
    __u64 present; /* one bit for each enum rs_frame_kind whose member is filled in */
    RS_EACH_WALKED_RUNTIME(RS_RUNTIME_MEMBER)
};

/* One process in the listing by which the recorder learns an image before the first stack. */
struct rs_image {
    __u64 pid;
    __u64 image;
};

/* An entry of the lossy cache that the walkers share, on all CPUs. */
struct rs_memo {
    __u64 check; /* the key XOR the value, so that a memo which two CPUs have torn fits no key */
    __u64 value;
};
