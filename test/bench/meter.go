package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"podcreds.io/podcreds/test/process"
)

// load is the calls for one side's process.
type load struct {
	side    side
	process *process.Process
	call    func(i int) error
}

// cpuInTurns returns the CPU time that each load's process spends on each of n calls, with what it
// does while it waits. With a gap the calls are paced, so each finds the process asleep, as real
// ones do. The loads take short turns, since the machine's speed drifts within seconds.
func cpuInTurns(n int, gap time.Duration, loads ...load) ([]time.Duration, error) {
	const turns = 10
	spent := make([]time.Duration, len(loads))
	for i, l := range loads {
		var err error
		if spent[i], err = l.process.CPU(); err != nil {
			return nil, err
		}
	}
	for turn := range turns {
		for _, l := range loads {
			for i := turn * n / turns; i < (turn+1)*n/turns; i++ {
				began := time.Now()
				if err := l.call(i); err != nil {
					return nil, err
				}
				time.Sleep(gap - time.Since(began))
			}
		}
	}
	for i, l := range loads {
		after, err := l.process.CPU()
		if err != nil {
			return nil, err
		}
		spent[i] = (after - spent[i]) / time.Duration(n)
	}
	return spent, nil
}

func cpuPerCall(p *process.Process, n int, gap time.Duration, call func(i int) error) (time.Duration, error) {
	spent, err := cpuInTurns(n, gap, load{process: p, call: call})
	if err != nil {
		return 0, err
	}
	return spent[0], nil
}

func (b *bench) addCPUInTurns(name string, loads []load, n int, gap time.Duration) error {
	spent, err := cpuInTurns(n, gap, loads...)
	for i, each := range spent {
		b.results.addTime(loads[i].side, name, micros, each)
	}
	return err
}

func (b *bench) addCPU(s side, name string, p *process.Process, n int, gap time.Duration, call func(i int) error) error {
	return b.addCPUInTurns(name, []load{{s, p, call}}, n, gap)
}

func (b *bench) addCPUSoFar(s side, name string, p *process.Process) error {
	used, err := p.CPU()
	b.results.addTime(s, name, millis, used)
	return err
}

// nothing is the call that measures a process at rest.
func nothing(int) error { return nil }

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
