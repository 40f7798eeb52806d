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

// trials returns a group of competing trials for each memory type and workload.
func (p Plan) trials() (groups [][]trial, err error) {
	for _, memory := range memories {
		choices, err := explain(builtIn, memory.class)
		if err != nil {
			return nil, err
		}
		smallest := choices[0] // the smallest size is sent eagerly, so this choice names the message transport
		protocols := []string{smallest.Protocol}
		for _, r := range smallest.Rejected {
			protocols = append(protocols, r.Protocol)
		}
		path := profile.Path{Transport: smallest.Transports[0], Memory: memory.class.String()}
		candidates := []trial{{path: path, allocator: memory.allocator, protocol: builtIn, sizes: p.Sizes}}
		for _, protocol := range protocols {
			sizes, err := supportedSizes(protocol, memory.class, p.Sizes)
			if err != nil {
				return nil, err
			}
			if len(sizes) > 0 {
				candidates = append(candidates, trial{path: path, allocator: memory.allocator, protocol: protocol, sizes: sizes})
			}
		}
		for _, workload := range workloads {
			group := slices.Clone(candidates)
			for i := range group {
				group[i].workload = workload
			}
			groups = append(groups, group)
		}
	}
	return groups, nil
}

// supportedSizes returns the sizes at which protocol is really used when it is forced.
func supportedSizes(protocol string, class ucm.Class, sizes []int) ([]int, error) {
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
