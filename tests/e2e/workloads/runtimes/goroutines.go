// Goroutines and labels, with Go's own account of them. Usage: goroutines MODE AMOUNT
// It starts when it has read a line, and ends when it has read another.
package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

var never = make(chan int)
var locked sync.Mutex
var pending sync.WaitGroup
var sink int
var nowhere *int

func receive()       { <-never }
func receiveInline() { receive() }
func send()          { make(chan int) <- 1 }
func sleep()         { time.Sleep(time.Hour) }
func lock()          { locked.Lock() }
func join()          { pending.Wait() }

func choose() {
	select {
	case <-never:
	case <-make(chan int):
	}
}

//go:noinline
func first[T any](from chan T) T { return <-from }

func generic() { sink += first(never) }

func either() {
	if turn := make([]int, 1); len(turn) > sink {
		receiveInline()
	}
}

// It waits in a deferred call, above the frame that faulted.
func fault() {
	defer receive()
	sink += load(nowhere)
}

//go:noinline
func load(from *int) int { return *from }

func poll() {
	in, out, _ := os.Pipe()
	in.Read(make([]byte, 1))
	out.Close()
}

func block() {
	var ends [2]int
	syscall.Pipe(ends[:])
	syscall.Read(ends[0], make([]byte, 1))
}

// Its frames are large enough to make the stack move.
//
//go:noinline
func descend(depth int, then func()) int {
	var room [100]int
	if depth == 0 {
		then()
	} else if depth%2 == 0 {
		room[depth%100] = descend(depth-1, then)
	} else {
		room[depth%99] = descend(depth-1, then)
	}
	return room[sink&63]
}

func writeProfile(name string, debug int, path string) {
	var text bytes.Buffer
	pprof.Lookup(name).WriteTo(&text, debug)
	os.WriteFile(path, text.Bytes(), 0o644)
}

var starts = make(chan func())

func start() { (<-starts)() }

// Returns once every other goroutine waits.
func settle() {
	moving := regexp.MustCompile(`(?m)^goroutine \d+ \[(runnable|running)`)
	for text := make([]byte, 64<<20); len(moving.FindAll(text[:runtime.Stack(text, true)], 2)) > 1; {
		time.Sleep(20 * time.Millisecond)
	}
}

func park(count int) {
	locked.Lock()
	pending.Add(1)
	common := []func(){receive, receiveInline, send, sleep, lock, join, choose, generic, either}
	rare := []func(){fault, poll, block}
	for i := 0; i < count; i++ {
		wait, depth := common[i%len(common)], i%13
		if i < 3*len(rare) {
			wait = rare[i%len(rare)]
		}
		labels := pprof.Labels("shard", fmt.Sprintf("shard-%02d", i/64%10), "worker", fmt.Sprintf("worker-%d", i/640%10))
		go start()
		if i%5 == 0 {
			starts <- func() {
				pprof.Do(context.Background(), labels, func(context.Context) { descend(depth, wait) })
			}
		} else {
			starts <- func() { descend(depth, wait) }
		}
	}
	settle()
	writeProfile("goroutine", 0, "own.pprof")
	writeProfile("goroutine", 2, "own.txt")
}

//go:noinline
func left(depth int) int {
	var room [60]int
	if depth == 0 {
		runtime.Gosched()
	} else {
		room[depth%60] = left(depth - 1)
	}
	return room[sink&31]
}

//go:noinline
func right(depth int) int {
	var room [60]int
	if depth == 0 {
		runtime.Gosched()
	} else {
		room[depth%60] = right(depth - 1)
	}
	return room[sink&31]
}

//go:noinline
func alternate(done chan bool) {
	for depth := 1; depth < 400; depth *= 3 {
		left(depth)
		right(depth)
	}
	done <- true
}

// Goroutines keep starting, growing, yielding and ending. None has both left and right on its stack.
func churn(count int) {
	for i := 0; i < count; i++ {
		go func() {
			for done := make(chan bool); ; <-done {
				go alternate(done)
			}
		}()
	}
}

func floor4(left int) { floor3(left) }
func floor3(left int) { floor2(left) }
func floor2(left int) { floor1(left) }
func floor1(left int) { again(left - 1) }

var again func(int)

// Each of its frames has four more inlined into it.
//
//go:noinline
func tower(left int) {
	if left == 0 {
		starts <- nil
		receive()
	}
	floor4(left)
}

func climb(height int) {
	again = tower
	go tower(height)
	<-starts
	settle()
}

func used() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// Nearly all of its time goes to growing stacks.
func grow(ms int) {
	done := make(chan int)
	for end := used() + time.Duration(ms)*time.Millisecond; used() < end; <-done {
		go func() { done <- descend(200, func() {}) }()
	}
}

func mix(sum, turn int) int   { return sum ^ turn*sum>>3 + turn }
func twice(sum, turn int) int { return mix(mix(sum, turn), turn) }

//go:noinline
func crunch(turns int) (sum int) {
	for i := 0; i < turns; i++ {
		sum = twice(sum, i)
	}
	return sum
}

//go:noinline
func forRed(context.Context) { sink += crunch(1500000) }

//go:noinline
func forTan(context.Context) { sink += crunch(500000) }

//go:noinline
func forMany(context.Context) { sink += crunch(1000000) }

//go:noinline
func forLong(context.Context) { sink += crunch(300000) }

//go:noinline
func forNobody() { sink += crunch(700000) }

//go:noinline
func forNap(context.Context) { syscall.Nanosleep(&syscall.Timespec{Nsec: 1e6}, nil) }

// Each set of labels is made anew, and so comes to lie where another one did.
func label(ms int) {
	file, _ := os.Create("own.pprof")
	pprof.StartCPUProfile(file)
	defer pprof.StopCPUProfile()
	root := context.Background()
	// A map with this many is left in the middle of its growth, or with a bucket that overflows.
	var many []string
	for i := 0; i < 27; i++ {
		many = append(many, fmt.Sprint("key", i), fmt.Sprint("value", i))
	}
	turns := []func(){
		func() {
			for _, tenant := range []string{"red", "tan"} {
				work := map[string]func(context.Context){"red": forRed, "tan": forTan}[tenant]
				pprof.Do(root, pprof.Labels("pod", "own", "tenant", strings.Clone(tenant)), work)
				runtime.GC()
			}
		},
		func() { pprof.Do(root, pprof.Labels(many...), forMany) },
		func() { pprof.Do(root, pprof.Labels("a=b", "c\nd", "long", strings.Repeat("€", 100)), forLong) },
		func() { pprof.Do(root, pprof.Labels("tenant", "idle"), forNap) },
		forNobody,
	}
	// Go's own profile samples at the kernel's ticks, with which a fixed order can fall into step.
	random := rand.New(rand.NewSource(1))
	for end := used() + time.Duration(ms)*time.Millisecond; used() < end; runtime.GC() {
		for _, turn := range random.Perm(len(turns)) {
			turns[turn]()
		}
	}
}

func main() {
	amount, _ := strconv.Atoi(os.Args[2])
	fmt.Println("ready")
	fmt.Scanln()
	modes := map[string]func(int){"park": park, "churn": churn, "tower": climb, "grow": grow, "label": label}
	modes[os.Args[1]](amount)
	fmt.Println("done")
	fmt.Scanln()
}
