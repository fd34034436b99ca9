"""
Embeds a JVM as JPype does, and quits at SIGQUIT as a Celery worker does.
It ends at a line of input. Usage: host.py LIBJVM handler|sigwait [JVM OPTION...]
"""
import ctypes as c
import os
import signal
import sys
import threading

JNI_VERSION = 0x10008
FIND_CLASS, GET_STATIC_METHOD_ID, CALL_STATIC_VOID_METHOD_A = 6, 113, 143


class Arguments(c.Structure):
    _fields_ = [("version", c.c_int), ("count", c.c_int), ("options", c.c_void_p),
                ("ignore_unknown", c.c_bool)]


def run_java():
    words = ["-Djava.class.path=.", *sys.argv[3:]]
    options = (c.c_char_p * (2 * len(words)))(*(x for word in words for x in (word.encode(), None)))
    vm, env = c.c_void_p(), c.POINTER(c.POINTER(c.c_void_p))()
    arguments = Arguments(JNI_VERSION, len(words), c.addressof(options))
    assert c.CDLL(sys.argv[1]).JNI_CreateJavaVM(c.byref(vm), c.byref(env), c.byref(arguments)) == 0
    created.set()
    prepared.wait()

    def call(index, *rest):
        return c.CFUNCTYPE(*[c.c_void_p] * (len(rest) + 2))(env[0][index])(env, *rest)

    chain = call(FIND_CLASS, b"Chain")
    call(CALL_STATIC_VOID_METHOD_A, chain, call(GET_STATIC_METHOD_ID, chain, b"nap", b"()V"), None)


def await_input():
    sys.stdin.readline()
    os._exit(0)


created, prepared = threading.Event(), threading.Event()
if sys.argv[2] == "sigwait":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGQUIT])
threading.Thread(target=run_java).start()
created.wait()
if sys.argv[2] == "handler":
    signal.signal(signal.SIGQUIT, lambda *_: os._exit(3))
prepared.set()
if sys.argv[2] == "handler":
    await_input()
threading.Thread(target=await_input).start()
signal.sigwait([signal.SIGQUIT])
os._exit(3)
