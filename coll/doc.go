// Package coll runs collective operations among the ranks of a job, on host and
// GPU memory.
//
// Each rank gets its [Comm] from [Join], usually under a launcher such as `weft run`.
//
// Every call starts with an exchange in which the ranks compare their arguments,
// so ranks that disagree get [ErrMismatch] instead of wrong data. A rank that
// dies, or misses a deadline, is named in a [RankError]. After any failure the
// call's output may be partly written, and the [Comm] stays failed until [Comm.Shrink]
// replaces it.
//
// Buffers may have any memory type, layout and alignment, whatever the other ranks
// pass. Without [OnStream], kernels that use a GPU buffer must have ended before the
// call. A call's input and output do not overlap, except in the way that it describes
// as in place.
package coll
