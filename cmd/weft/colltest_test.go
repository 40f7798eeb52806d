package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
)

type colltestLine struct {
	Op, Algorithm       string
	Ranks, Bytes, Wrong int
	Time                float64 `json:"time_us"`
	AlgBW, BusBW        float64
}

// colltestSizes checks the lines of a run with that many ranks, and returns their sizes.
func colltestSizes(t *testing.T, stdout string, ranks int) (sizes []int) {
	t.Helper()
	for _, l := range decodeLines[colltestLine](t, stdout, "op ranks bytes time_us algbw busbw wrong algorithm") {
		sizes = append(sizes, l.Bytes)
		assert.Equal(t, "all_reduce", l.Op)
		assert.Equal(t, ranks, l.Ranks)
		assert.Zero(t, l.Wrong)
		assert.NotEmpty(t, l.Algorithm)
		assert.InDelta(t, float64(l.Bytes)/l.Time/1e3, l.AlgBW, 1e-9)
		assert.InDelta(t, l.AlgBW*2*float64(ranks-1)/float64(ranks), l.BusBW, 1e-9)
	}
	return sizes
}

func TestColltestSweeps(t *testing.T) {
	stdout := succeed(t, "colltest all_reduce --ranks 3 -b 8 -e 1M -f 50 -n 2 -w 1 --json")
	assert.Equal(t, []int{8, 400, 20_000, 1_000_000}, colltestSizes(t, stdout, 3))
}

func TestColltestUnderALauncher(t *testing.T) {
	stdout := succeed(t, "run -n 2 --", self(t), "colltest", "all_reduce", "-b", "0", "-e", "25", "-i", "10", "--json")
	assert.Equal(t, []int{0, 8, 20}, colltestSizes(t, stdout, 2), "sizes are rounded down to whole elements")
}

func TestColltestCoversEveryTypeAndOp(t *testing.T) {
	table := succeed(t, "colltest all_reduce --ranks 3 -e 1K -d all -o all -n 1 -w 0")
	cases := map[[2]string]bool{}
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); !strings.HasPrefix(line, "#") {
			require.Len(t, fields, 13, line)
			assert.Equal(t, []string{"1024", "0", "0"}, []string{fields[0], fields[8], fields[12]}, line)
			cases[[2]string{fields[2], fields[3]}] = true
		}
	}
	assert.Len(t, cases, 12*6)
	assert.Contains(t, table, "# Out of bounds values : 0 OK")
}

func TestColltestOnGPUMemory(t *testing.T) {
	gputest.Require(t)
	stdout := succeed(t, "colltest all_reduce --ranks 2 --mem cuda -b 16 -e 1M -f 256 -n 1 -w 0 --json")
	assert.Equal(t, []int{16, 4096, 1 << 20}, colltestSizes(t, stdout, 2))
	byKernels := regexp.MustCompile(`"wrong":0,"algorithm":"(peer|gpu)"`) // gpu if the ranks share one
	assert.Len(t, byKernels.FindAllString(stdout, -1), 3)
	assert.Regexp(t, byKernels, succeed(t, "colltest reduce_scatter --ranks 2 --mem cuda -e 4K -n 2 -R 1 -z 1 --json"))
	assert.Contains(t, succeed(t, "colltest sendrecv --ranks 2 --mem cuda -e 4K -n 2 --json"), `"wrong":0`)
	t.Setenv("WEFT_GPU_DRIVER", "none")
	assert.NotRegexp(t, byKernels, succeed(t, "colltest all_reduce --ranks 2 --mem cuda -e 4K -n 1 --json"))
	assert.Contains(t, succeed(t, "colltest all_reduce --ranks 2 --mem cuda -e 4K -n 1 -z 2 --json"), `"wrong":0`)
}

func TestColltestBusBandwidths(t *testing.T) {
	for op, share := range map[string]float64{"all_gather": 0.75, "reduce": 1, "alltoallv": 0.75} {
		stdout := succeed(t, "colltest "+op+" --ranks 4 -e 1001 -r 3 -n 1 -w 0 --json")
		l := decodeLines[colltestLine](t, stdout, "op ranks bytes time_us algbw busbw wrong algorithm")[0]
		assert.Equal(t, op, l.Op)
		assert.InDelta(t, 996, l.Bytes, 4)
		assert.InDelta(t, l.AlgBW*share, l.BusBW, 1e-9)
	}
}

func TestColltestNamesWhatVariesAmongLines(t *testing.T) {
	stdout := succeed(t, "colltest reduce --ranks 2 -e 64 -d all -o all -r all -n 1 -w 0 --json")
	type variant struct {
		Type, Redop string
		Root        int
	}
	seen := map[variant]int{}
	for _, v := range decodeLines[variant](t, stdout, "op ranks bytes time_us algbw busbw wrong algorithm type redop root") {
		seen[v]++
	}
	assert.Len(t, seen, strings.Count(stdout, "\n"))
	assert.Contains(t, seen, variant{"half", "max", 1})
}

func TestColltestRegistersAWindow(t *testing.T) {
	assert.Contains(t, succeed(t, "colltest all_reduce --ranks 2 -e 1M -R 2 -n 1 -w 0 --json"), `"wrong":0,"algorithm":"window"`)
}
