// Hot calls of each kind whose name or place Go's compiler treats specially. Runs for the
// milliseconds of CPU time that its argument gives.
package main

import (
	"os"
	"strconv"
	"syscall"
)

type shape interface{ area(uint) uint }

type square struct{ side, other uint }

// Its interface's table holds a wrapper, since the receiver is not a pointer.
//
//go:noinline
func (s square) area(sum uint) uint {
	for i := uint(0); i < 300; i++ {
		sum = mix(sum + s.side)
	}
	return sum
}

func mix(value uint) uint {
	return (value ^ value>>7) * 2654435761
}

//go:noinline
func measure(each shape, sum uint) uint {
	return each.area(sum)
}

//go:noinline
func fold[T any](items []T, step func(T, uint) uint) (sum uint) {
	for _, item := range items {
		sum = step(item, sum)
	}
	return sum
}

//go:noinline
func used() int64 {
	var usage syscall.Rusage
	for i := 0; i < 100; i++ {
		syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	}
	return (usage.Utime.Nano() + usage.Stime.Nano()) / 1e6
}

func main() {
	// Its name in the table has a middle dot, and a plain one in the ELF symbols.
	type local struct{ value uint }
	type pair struct{ inner local }
	ms, _ := strconv.ParseInt(os.Args[1], 10, 64)
	items := make([]pair, 100)
	for used() < ms {
		fold(items, func(item pair, sum uint) uint {
			for i := 0; i < 300; i++ {
				sum = mix(sum + item.inner.value)
			}
			return measure(square{side: sum}, sum)
		})
	}
}
