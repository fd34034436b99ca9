// More modes for chain.go, which pass through C.
package main

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
void c_work(void);
void c_relay(void);
void c_nap(void);
*/
import "C"
import (
	"fmt"
	"time"
)

//go:noinline
func toC() { C.c_work() }

//go:noinline
func throughC() { C.c_relay() }

//go:noinline
func napInC() {
	fmt.Println("napping")
	C.c_nap()
}

var parks bool

//go:noinline
func parkBelowC() {
	parks = true
	C.c_relay()
}

//go:noinline
func grow(depth int) int {
	var room [1024]byte
	if depth > 0 {
		room[depth] = byte(grow(depth - 1))
	}
	return int(room[sink&1023])
}

// Its first call moves the goroutine's stack, under the C frames.
//
//export callback
func callback() C.int {
	sink += grow(200)
	if parks {
		time.AfterFunc(time.Millisecond, func() { fmt.Println("napping") })
		time.Sleep(time.Hour)
	}
	work()
	if used() < deadline {
		return 1
	}
	return 0
}

func init() {
	modes["c"], modes["callback"], modes["c-nap"] = toC, throughC, napInC
	modes["c-park"] = parkBelowC
}
