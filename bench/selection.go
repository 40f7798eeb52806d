package main

import (
	"fmt"

	"github.com/weft/weft/internal/settings"
)

// selectionRows compares the protocol that Weft picks with the best that can be forced.
// With WEFT_PROFILE set, that tests the profile.
func selectionRows() (rows []row) {
	s := sweeps[0]
	for size := 4 * kib; size <= 16*mib; size *= 4 {
		for _, flags := range [][]string{nil, {"--touch"}} {
			secondsEach := s.overhead.Seconds() + float64(size)/s.bandwidth*float64(1+2*len(flags))
			r := row{
				name: fmt.Sprintf("selection %s tag_bw %s", s.name, settings.FormatBytes(size)), path: s.path, test: "tag_bw", size: size,
				iterations: int(sweepTime.Seconds() / secondsEach), metric: bandwidth, weftFlags: flags, against: againstForced, target: 0.9,
			}
			if flags != nil {
				r.name += ", touched"
			}
			rows = append(rows, r)
		}
	}
	return rows
}

// forcedProtocols are the protocols that can carry heap buffers on one host. At a size that the
// forced protocol cannot carry, Weft falls back to rndv_pipeline.
var forcedProtocols = []string{"eager_copy", "eager_multi", "rndv_pipeline", "rndv_get", "rndv_put", "rndv_split"}
