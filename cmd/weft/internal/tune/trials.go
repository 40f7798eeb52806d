package tune

import (
	"fmt"
	"slices"

	"github.com/weft/weft/internal/profile"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/uct"
)

// builtIn is the value of WEFT_PROTOCOLS that forces none.
const builtIn = "all"

// trial is one protocol in one workload, at the sizes that it can carry.
type trial struct {
	path                          profile.Path
	allocator, workload, protocol string
	sizes                         []int
}

func (t trial) String() string {
	protocol := t.protocol
	if protocol == builtIn {
		protocol = "the built-in choice"
	}
	return fmt.Sprintf("%s memory, %s, %s", t.path.Memory, t.workload, protocol)
}

// trials returns a group of rivals for each memory and workload.
func (p Plan) trials() (groups [][]trial, err error) {
	for _, memory := range memories {
		choices, err := explain(builtIn, memory.class)
		if err != nil {
			return nil, err
		}
		smallest := choices[0] // travels in frames, so it names the transport of messages
		protocols := []string{smallest.Protocol}
		for _, r := range smallest.Rejected {
			protocols = append(protocols, r.Protocol)
		}
		path := profile.Path{Transport: smallest.Transports[0], Memory: memory.class.String()}
		rivals := []trial{{path: path, allocator: memory.allocator, protocol: builtIn, sizes: p.Sizes}}
		for _, protocol := range protocols {
			sizes, err := carried(protocol, memory.class, p.Sizes)
			if err != nil {
				return nil, err
			}
			if len(sizes) > 0 {
				rivals = append(rivals, trial{path: path, allocator: memory.allocator, protocol: protocol, sizes: sizes})
			}
		}
		for _, workload := range workloads {
			group := slices.Clone(rivals)
			for i := range group {
				group[i].workload = workload
			}
			groups = append(groups, group)
		}
	}
	return groups, nil
}

// carried returns those of sizes at which a forced protocol is used.
func carried(protocol string, class ucm.Class, sizes []int) ([]int, error) {
	choices, err := explain(protocol, class)
	return slices.DeleteFunc(slices.Clone(sizes), func(size int) bool {
		return !slices.ContainsFunc(choices, func(c ucp.Choice) bool { return c.Protocol == protocol && c.From <= size && size <= c.To })
	}), err
}

func explain(protocols string, class ucm.Class) ([]ucp.Choice, error) {
	w, err := ucp.NewWorker(ucp.WithProtocols(protocols))
	if err != nil {
		return nil, err
	}
	defer w.Close()
	return w.Explain(uct.SameHost, class, class)
}
