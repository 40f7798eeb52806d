package perftest

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/settings"
)

// ParseSizes reads one size, such as 64K, a sweep, or the scatter list of one
// message, such as 16,48,4K:100.
func ParseSizes(text string) ([]int, Scatter, error) {
	if !strings.ContainsAny(text, ",:") {
		sizes, err := parseSweep(text)
		return sizes, nil, err
	}
	var list Scatter
	for entry := range strings.SplitSeq(text, ",") {
		run, err := parseRun(entry)
		if err != nil {
			return nil, nil, err
		}
		list = append(list, run)
	}
	_, size, err := list.measure()
	return []int{size}, list, err
}

func parseRun(text string) (Run, error) {
	sizeText, countText, repeated := strings.Cut(text, ":")
	size, err := settings.ParseBytes(sizeText)
	if err != nil || !repeated {
		return Run{size, 1}, err
	}
	count, err := strconv.Atoi(countText)
	if err != nil {
		return Run{}, fmt.Errorf("%q is not a number of pieces", countText)
	}
	return Run{size, count}, nil
}

// parseSweep reads one size, or several: 8..64M doubles from one size to another,
// and 8..64M*4 uses another factor. A sweep includes both ends.
func parseSweep(text string) ([]int, error) {
	firstText, rest, sweep := strings.Cut(text, "..")
	first, err := settings.ParseBytes(firstText)
	if err != nil {
		return nil, err
	}
	if !sweep {
		return []int{first}, nil
	}
	lastText, factorText, hasFactor := strings.Cut(rest, "*")
	last, err := settings.ParseBytes(lastText)
	if err != nil {
		return nil, err
	}
	if last < first {
		return nil, fmt.Errorf("the sweep %q ends below its start", text)
	}
	factor := 2
	if hasFactor {
		factor, err = strconv.Atoi(factorText)
		if err != nil || factor < 2 {
			return nil, fmt.Errorf("the factor of the sweep %q must be a whole number, at least 2", text)
		}
	}
	var sizes []int
	for size := first; size < last; size = max(size*factor, 1) {
		sizes = append(sizes, size)
		if size > last/factor {
			break // before the product can overflow
		}
	}
	return append(sizes, last), nil
}
