package uct

import (
	"errors"
	"fmt"

	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/ucs/topo"
)

// Site is where a process runs, on a machine that need not be this one.
type Site struct {
	Topology *topo.Topology
	GPU      *topo.GPU // the GPU that the process uses; nil for none
}

// CheckMemory returns an error unless the site's GPU has memory of type t.
func (s Site) CheckMemory(t memtype.Type) error {
	vendor := topo.NVIDIA
	if t == memtype.ROCm || t == memtype.ROCmManaged {
		vendor = topo.AMD
	}
	switch {
	case s.GPU == nil:
		return errors.New("that machine has no GPU")
	case s.GPU.Vendor != vendor:
		return fmt.Errorf("%s has no %s memory", s.GPU, t)
	}
	return nil
}
