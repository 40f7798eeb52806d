// Package ranklist formats lists of ranks.
package ranklist

import (
	"fmt"
	"strings"
)

// Fold formats ascending ranks, with consecutive ranks as a range: "1,4-7".
func Fold(ranks []int) string {
	var runs []string
	for len(ranks) > 0 {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := fmt.Sprint(ranks[0])
		if n > 1 {
			run += fmt.Sprint("-", ranks[n-1])
		}
		runs = append(runs, run)
		ranks = ranks[n:]
	}
	return strings.Join(runs, ",")
}
