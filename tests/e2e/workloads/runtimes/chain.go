// Known call chains. Usage: chain MODE MILLISECONDS [PROFILE | DEPTH]
// It starts when it has read a line, and ends when it has read another.
package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"syscall"
	"time"
)

var modes = map[string]func(){"work": work, "split": split, "clock": clock, "switch": dump, "nap": nap, "deep": deep}
var deadline time.Duration
var sink, depth int

func used() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// It has no frame, so frame pointers would lose its caller.
//
//go:noinline
func crunch(turns int) (sum int) {
	for i := 0; i < turns; i++ {
		sum += i ^ sum
	}
	return sum
}

//go:noinline
func work() { sink += crunch(5000000) }

//go:noinline
func descend(left int) {
	if left > 1 {
		descend(left - 1)
	} else {
		work()
	}
}

//go:noinline
func deep() { descend(depth - 1) }

//go:noinline
func heavy() { sink += crunch(3000000) }

//go:noinline
func light() { sink += crunch(1000000) }

//go:noinline
func split() { heavy(); light() }

// Calls the vDSO, on the thread's own stack.
//
//go:noinline
func clock() {
	for i := 0; i < 50000; i++ {
		sink += time.Now().Nanosecond()
	}
}

//go:noinline
func nap() {
	fmt.Println("napping")
	for {
		syscall.Nanosleep(&syscall.Timespec{Nsec: 20e6}, nil)
	}
}

//go:noinline
func outer(mode func(), done chan bool) {
	for used() < deadline {
		mode()
	}
	done <- true
}

func main() {
	ms, _ := strconv.Atoi(os.Args[2])
	fmt.Println("ready")
	fmt.Scanln()
	deadline = used() + time.Duration(ms) * time.Millisecond
	if os.Args[1] == "deep" {
		depth, _ = strconv.Atoi(os.Args[3])
	} else if len(os.Args) > 3 {
		file, _ := os.Create(os.Args[3])
		pprof.StartCPUProfile(file)
	}
	done := make(chan bool)
	go outer(modes[os.Args[1]], done)
	<-done
	pprof.StopCPUProfile()
	fmt.Println("done")
	fmt.Scanln()
}

// The runtime writes a traceback on the thread's own stack.
//
//go:noinline
func dump() {
	var text [4096]byte
	for i := 0; i < 100; i++ {
		runtime.Stack(text[:], false)
	}
}
