package main

import (
	"fmt"
	"time"

	"github.com/weft/weft/internal/settings"
)

// sweep is a test at every power of two from 1 B to 256 MiB.
type sweep struct {
	name string
	path path
	// These only estimate how many iterations fill sweepTime.
	latency, overhead time.Duration
	bandwidth         float64
}

const (
	sweepTime    = 150 * time.Millisecond
	largestSwept = 256 * mib
)

var sweeps = []sweep{
	{"shm", shm, 400 * time.Nanosecond, 100 * time.Nanosecond, 7e9},
	{"tcp", tcpBulk, 8 * time.Microsecond, 3 * time.Microsecond, 2e9},
	{"cuda", cudaIPC, 50 * time.Microsecond, 3 * time.Microsecond, 500e9},
}

func sweepRows() (rows []row) {
	for _, s := range sweeps {
		rows = append(rows, s.rows("tag_lat", latency, 1.1)...)
		rows = append(rows, s.rows("tag_bw", bandwidth, 0.9)...)
	}
	return rows
}

func (s sweep) rows(test string, m metric, target float64) (rows []row) {
	series := fmt.Sprintf("%s %s", s.name, test)
	for size := 1; size <= largestSwept; size *= 2 {
		secondsEach := s.overhead.Seconds() + float64(size)/s.bandwidth
		if m.lowerIsBetter {
			secondsEach = 2 * (secondsEach + s.latency.Seconds())
		}
		rows = append(rows, row{
			name: fmt.Sprintf("sweep %s %s", series, settings.FormatBytes(size)), series: series,
			path: s.path, test: test, size: size, iterations: int(sweepTime.Seconds() / secondsEach), metric: m, target: target,
		})
	}
	return rows
}
