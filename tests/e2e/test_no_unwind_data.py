"""Code with no unwind data has its true callers: musl, and assembly of our own and of others."""
import os
import re
import sysconfig

import pytest

from harness import CFLAGS, WORKLOADS, run
from judge import (ONCE_THE_KERNEL_WALKS, PLACES, VARIANTS, build, calls, chain, expect_naps,
                   sampled, snapshot_of_sleepers)
from machine_code import Program
from traces import MAIN

LIBRARIES = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
UNNAMED = r"(?:libc\.so|ld-musl[^;+]*)\+0x\w+"
OURS = "main|work|sorting|compare|printing|allocating|signalling|on_signal|nap|deep|thread_main"
ANY_OF_MUSL = rf"(?!(?:{OURS}|_start)\b)[^;]+"
# Each scene of libc_calls.c: what is busy, and the stacks as far as musl's exported names fix them.
SCENES = {
    "sorting": ("compare", f"qsort|_*qsort_r(;{ANY_OF_MUSL}){{0,4}}"
                f"|_*qsort_r(;{ANY_OF_MUSL}){{1,2}};compare"),
    "printing": ("vfprintf", chain("snprintf", "vsnprintf",
                                   f"memset|vfprintf(;{ANY_OF_MUSL})*")),
    "allocating": (ANY_OF_MUSL, f"(?:malloc|free|{UNNAMED}|__libc_\\w+|default_malloc)"
                   f"(;{ANY_OF_MUSL})*"),
}
BY_POINTER = {
    "sift": ["wrapper_cmp", "compare"], "trinkle": ["wrapper_cmp", "compare"],
    "vfprintf": ["sn_write"], "__fwritex": ["sn_write"],
}


class Musl(Program):
    """Debian's shared musl is stripped, so its inner functions have names only in a static link."""

    def __init__(self, kind, *sources):
        self.static = "static" in kind
        run("musl-gcc", *CFLAGS, *["-static"] * self.static, "-o", "app",
            *(word if word[0] == "-" else WORKLOADS / word for word in ("judged.c", *sources)))
        super().__init__("./app", stripped="stripped" in kind)
        # _start_c and __libc_start_main each end with a jump.
        main = f"_start;{self.inner('libc_start_main_stage2')};main"
        self.places = {"main": main, "deep": f"{main};deep",
                       "thread": f"{self.inner('_*clone')};{self.inner('start')};thread_main"}

    def inner(self, name):
        return name if self.static else UNNAMED

    def expect(self, scene, *options, place="main", ms=200, **share):
        busy, below = SCENES[scene]
        sampled(self.path, *options, place=place, ms=ms, name=self.name).expect(
            self.places[place], calls(scene, below), busy, **share,
            possible=(lambda frames: self.can_occur(frames, BY_POINTER)) if self.static else None)

    def nap(self):
        # A static link leaves out the two functions that let a system call be cancelled.
        inside = "sccp" if self.static else f"{UNNAMED};{UNNAMED}"
        return f"{self.places['thread']};work;nap;nanosleep;_*clock_nanosleep;{inside}"


LINKS = ["dynamic", "dynamic-stripped", "static", "static-stripped"]


@pytest.mark.parametrize("scene, link", [
    *(("sorting", link) for link in LINKS),
    *((scene, link) for scene in ("printing", "allocating")
      for link in ("dynamic", "static-stripped"))])
def test_musl(unwind, scene, link):
    Musl(link, "libc_calls.c", f"-DSCENE={scene}").expect(scene, unwind)


@pytest.mark.parametrize("link", ["dynamic", "static", "static-stripped"])
def test_a_musl_thread_has_its_root_once(unwind, link):
    Musl(link, "libc_calls.c").expect("sorting", unwind, place="thread")


def test_the_kernel_walks_through_musl():
    Musl("dynamic", "libc_calls.c").expect("sorting", place="deep", ms=1500,
                                           share=ONCE_THE_KERNEL_WALKS)


@pytest.mark.parametrize("link", ["dynamic", "static-stripped"])
def test_musl_signal_handler(unwind, link):
    app = Musl(link, "libc_calls.c", "-DSCENE=signalling")
    # The trampoline's address follows no call, so it may be named after the code before it.
    handler = chain(ANY_OF_MUSL, "on_signal")
    sampled(app.path, unwind, name=app.name).expect(app.places["main"], calls(
        "signalling", "getpid", calls("kill", handler)), "on_signal")


@pytest.mark.parametrize("link", ["dynamic", "static-stripped"])
def test_musl_waits(unwind, link):
    app = Musl(link, "naps.c")
    expect_naps(app.path, unwind, app.nap(), app.name)


@pytest.mark.parametrize("link", ["dynamic", "static-stripped"])
def test_musl_snapshot(link):
    app = Musl(link, "naps.c")
    joiner, sleeper = snapshot_of_sleepers(app.path, app.name)
    assert re.fullmatch(app.nap(), sleeper), sleeper
    assert re.fullmatch(f"{app.places['main']}(;{ANY_OF_MUSL}){{2,6}}", joiner), joiner


# The routines of odd_frames.S, with the stacks of those that call or jump to other functions.
ROUTINES = {
    **dict.fromkeys(["late_pushes", "kept_in_register", "kept_in_slot", "littered", "switches",
                     "kept_behind_frame_pointer", "only_bounded"]),
    "calls_back": chain("calls_back", "callback"),
    "endless": chain("endless", "finish_if_due"),
    "gives_up": calls("gives_up", "is_due", "give_up"),
    "tail_calls": "tail_calls|littered",
    "tail_calls_pointer": "tail_calls_pointer|callback",
}


def expect_routine(routine, stripped, *options, place="main", ms=200, **share):
    # With frame pointers in the callers, a blind step would succeed, and skip work(). Without them,
    # the callers can be unwound only if the routine's stack pointer is exact.
    app = Program(build("odd_frames_caller.c", "odd_frames.S", f"-DROUTINE={routine}",
                        *["-fno-omit-frame-pointer"] * stripped), stripped)
    sampled(app.path, *options, place=place, ms=ms, name=app.name).expect(
        PLACES[place], ROUTINES[routine] or routine, routine, **share)


@pytest.mark.parametrize("mode, stripped", VARIANTS, ids=["auto", "auto-stripped", "user-stripped"])
@pytest.mark.parametrize("routine", ROUTINES)
def test_assembly(routine, mode, stripped):
    expect_routine(routine, stripped, mode)


@pytest.mark.parametrize("routine", ["late_pushes", "kept_in_register"])
def test_the_kernel_walks_through_assembly(routine):
    expect_routine(routine, True, place="deep", ms=1500, share=ONCE_THE_KERNEL_WALKS)


def test_openblas(unwind):
    folder = f"{LIBRARIES}/openblas-pthread"
    app = build("matrices.c", f"{folder}/libopenblas.so.0", f"-Wl,-rpath,{folder}")
    # Which kernels there are, and whether they have helpers, depends on the CPU.
    kernels = r"dgemm_(?:kernel|beta|[io][nt]copy)\w*(;libopenblas[^;]*|;\w*memset\w*)?"
    # blas_memory_free ends in a tail call.
    unlock = r"\w*pthread_mutex_unlock\w*(;\w*pthread_mutex_unlock\w*)?"
    sampled(app, unwind, ms=500, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}).expect(
        MAIN, calls("cblas_dgemm", chain("dgemm_nn", kernels), r"blas_memory_\w+(;[^;]+)*",
                    r"dgemm_small_matrix_permit\w*", unlock), r"dgemm_kernel\w*")


def test_libjpeg_turbo(unwind):
    # Linked statically, the library's functions are known here although the profiler sees no name.
    app = Program(build("pictures.c", f"{LIBRARIES}/libjpeg.a"), stripped=True)

    def simd(*steps):
        return rf"jsimd_(?:{'|'.join(steps)})\w*"

    copy = r"\w*mem(?:cpy|move|set)\w*"
    prepare = calls("pre_process_data", simd("(?:ext)?rgb_ycc_convert"),
                    chain("jcopy_sample_rows", copy),
                    calls("sep_downsample", simd("h2v2_downsample"),
                          chain("fullsize_downsample", "jcopy_sample_rows", copy)))
    compress = calls("compress_data", calls("forward_DCT", simd("convsamp", "fdct", "quantize")),
                     calls("encode_mcu_huff", simd("huff_encode"), copy,
                           chain("drop_output", "rewind_output")))
    sampled(app.path, unwind, ms=500, name=app.name).expect(
        MAIN, chain("jpeg_write_scanlines", calls("process_data_simple_main", prepare, compress))
        # pass_startup ends in a tail call of write_scan_header.
        + r"|begin_picture(;.*)?|jpeg_write_scanlines;(pass_startup|write_scan_header)(;.*)?",
        simd(""))
