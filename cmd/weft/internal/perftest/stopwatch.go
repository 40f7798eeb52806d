package perftest

import (
	"math"
	"slices"
	"time"
)

const (
	keptLaps         = 1 << 14 // percentiles cover only this many of the latest laps
	progressInterval = time.Second
	// sampledLap is the target duration of a sampled lap. It equals about a hundred clock reads.
	sampledLap = 4 * time.Microsecond
)

// span is a number of iterations and the time that they took.
type span struct {
	iterations int
	elapsed    time.Duration
}

func (s span) since(earlier span) span {
	return span{s.iterations - earlier.iterations, s.elapsed - earlier.elapsed}
}

// each returns the mean nanoseconds of an iteration.
func (s span) each() float64 { return float64(s.elapsed) / float64(s.iterations) }

// timing is a stopwatch's reading.
type timing struct {
	overall span
	recent  span      // since progress was last reported
	laps    []float32 // nanoseconds an iteration, sorted
}

// percentile returns the nanoseconds within which p percent of the laps took an
// iteration. A run too short to have a lap gives its mean.
func (t timing) percentile(p float64) float64 {
	if len(t.laps) == 0 {
		return t.overall.each()
	}
	rank := int(math.Ceil(p / 100 * float64(len(t.laps))))
	return float64(t.laps[max(rank, 1)-1])
}

// stopwatch times a loop with one clock read a lap.
type stopwatch struct {
	progress func(timing) // if set, called every progressInterval

	began    time.Time
	previous span // at the last lap
	reported span
	count    int // of laps; -1 until the first has begun
	due      int // the iteration at which the next sampled lap ends
	laps     [keptLaps]float32
}

func (w *stopwatch) start() {
	w.previous, w.reported, w.count, w.due = span{}, span{}, -1, 0
	w.began = time.Now()
}

// elapsed reads only the monotonic clock, at half the cost of time.Now.
func (w *stopwatch) elapsed() time.Duration { return time.Since(w.began) }

// lap ends a lap in iteration i. The loop must call it at the same point of each iteration.
func (w *stopwatch) lap(i int) { w.lapAt(span{i, w.elapsed()}) }

// sample is lap for a loop that calls it only once i has reached w.due.
func (w *stopwatch) sample(i int) { w.sampleAt(span{i, w.elapsed()}) }

func (w *stopwatch) sampleAt(now span) {
	last := now.since(w.previous)
	w.due = now.iterations + max(last.iterations*int(sampledLap)/int(max(last.elapsed, 1)), 1)
	w.lapAt(now)
}

func (w *stopwatch) lapAt(now span) {
	if w.count >= 0 {
		w.laps[w.count%keptLaps] = float32(now.since(w.previous).each())
	}
	w.count++
	w.previous = now
	if w.progress != nil && w.count > 0 && now.elapsed-w.reported.elapsed >= progressInterval {
		w.progress(w.timing(now))
		w.reported = now
	}
}

func (w *stopwatch) timing(now span) timing {
	laps := slices.Clone(w.laps[:min(max(w.count, 0), keptLaps)])
	slices.Sort(laps)
	return timing{overall: now, recent: now.since(w.reported), laps: laps}
}
