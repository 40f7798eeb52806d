package colltest

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
)

// report writes nccl-tests' table with the algorithm after its columns, or lines of JSON.
type report struct {
	Options
	operation *operation
	out       io.Writer
	ranks     int

	rows     int
	wrong    int
	busTotal float64
}

type jsonLine struct {
	Op        string  `json:"op"`
	Ranks     int     `json:"ranks"`
	Bytes     int     `json:"bytes"`
	Time      float64 `json:"time_us"`
	AlgBW     float64 `json:"algbw"`
	BusBW     float64 `json:"busbw"`
	Wrong     int     `json:"wrong"`
	Algorithm string  `json:"algorithm"`
	// These fields distinguish the lines of one size, if there are several.
	Type      string `json:"type,omitempty"`
	Reduction string `json:"redop,omitempty"`
	Root      *int   `json:"root,omitempty"`
}

const heading = `# %s: %d ranks, %s memory, %d warm-up and %d timed iterations. GB is 10^9 bytes.
#
#                                                              out-of-place                       in-place
#       size         count        type  redop   root      time   algbw   busbw #wrong      time   algbw   busbw #wrong  algorithm
#        (B)    (elements)                                (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)
`

// bandwidths returns GB/s: of the buffer, and of what an ideal algorithm sends from each rank.
func (r *report) bandwidths(c call, o measurement) (algorithm, bus float64) {
	algorithm = float64(c.bytes) / o.microseconds / 1e3
	return algorithm, algorithm * r.operation.busFactor(float64(r.ranks))
}

func (r *report) add(row row) error {
	algorithm, bus := r.bandwidths(row.call, row.outOfPlace)
	_, busInPlace := r.bandwidths(row.call, row.inPlace)
	r.rows++
	r.wrong += row.wrong()
	r.busTotal += (bus + busInPlace) / 2
	if r.JSON {
		return json.NewEncoder(r.out).Encode(r.line(row, algorithm, bus))
	}
	if r.rows == 1 {
		fmt.Fprintf(r.out, heading, r.Collective, r.ranks, r.Memory, r.Warmup, r.Iterations)
	}
	reduction, root := "none", -1
	if r.operation.reduces {
		reduction = row.op.String()
	}
	if r.operation.fromRoot || r.operation.toRoot {
		root = row.root
	}
	_, err := fmt.Fprintf(r.out, "%12d %13d %11s %6s %6d %s %s  %s\n", row.bytes, row.count, row.dtype, reduction, root,
		r.columns(row.call, row.outOfPlace), r.columns(row.call, row.inPlace), row.outOfPlace.algorithm)
	return err
}

func (r *report) line(row row, algorithm, bus float64) jsonLine {
	line := jsonLine{
		Op: r.Collective, Ranks: r.ranks, Bytes: row.bytes, Time: row.outOfPlace.microseconds,
		AlgBW: algorithm, BusBW: bus, Wrong: row.wrong(), Algorithm: row.outOfPlace.algorithm,
	}
	if len(r.Types) > 1 {
		line.Type = row.dtype.String()
	}
	if len(r.Ops) > 1 && r.operation.reduces {
		line.Reduction = row.op.String()
	}
	if r.Root < 0 && (r.operation.fromRoot || r.operation.toRoot) {
		line.Root = &row.root
	}
	return line
}

func (r *report) columns(c call, o measurement) string {
	algorithm, bus := r.bandwidths(c, o)
	wrong := "N/A"
	if r.Checks > 0 {
		wrong = strconv.Itoa(o.wrong)
	}
	return fmt.Sprintf("%9.2f %7.2f %7.2f %6s", o.microseconds, algorithm, bus, wrong)
}

func (r *report) finish() error {
	if r.JSON {
		return nil
	}
	summary := "OK"
	if r.Checks == 0 {
		summary = "NOT CHECKED"
	} else if r.wrong > 0 {
		summary = "FAILED"
	}
	_, err := fmt.Fprintf(r.out, "# Out of bounds values : %d %s\n# Avg bus bandwidth    : %.4g\n", r.wrong, summary, r.busTotal/float64(r.rows))
	return err
}
