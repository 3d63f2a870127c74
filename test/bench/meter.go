package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"podcreds.io/podcreds/test/process"
)

// cpuPerCall returns the CPU time that a process spends on each of n calls. With a
// gap the calls are paced, so each finds the process asleep, as real ones do.
func cpuPerCall(p *process.Process, n int, gap time.Duration, call func(i int) error) (time.Duration, error) {
	before, err := p.CPU()
	if err != nil {
		return 0, err
	}
	for i := range n {
		began := time.Now()
		if err := call(i); err != nil {
			return 0, err
		}
		time.Sleep(gap - time.Since(began))
	}
	after, err := p.CPU()
	return (after - before) / time.Duration(n), err
}

func (b *bench) addCPU(s side, name string, p *process.Process, n int, gap time.Duration, call func(i int) error) error {
	spent, err := cpuPerCall(p, n, gap, call)
	b.results.addTime(s, name, micros, spent)
	return err
}

func (b *bench) addMemory(s side, name string, p *process.Process, field string) error {
	bytes, err := p.Memory(field)
	b.results.add(s, name, mebibytes, float64(bytes)/(1<<20))
	return err
}

// inParallel makes n calls, so many at a time.
func inParallel(ctx context.Context, n, width int, call func(i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(width)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return call(i) })
	}
	return group.Wait()
}

func timed(call func() error) (time.Duration, error) {
	began := time.Now()
	err := call()
	return time.Since(began), err
}
