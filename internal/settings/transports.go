package settings

import (
	"fmt"
	"slices"
	"strings"
)

// ownTransports may be named even if they are not linked, because one setting serves a whole job,
// and its programs may have different plugins.
var ownTransports = []string{
	"self", "shm", "cma", "tcp", "rdma", "dmabuf",
	"cuda_copy", "cuda_ipc", "gdrcopy", "rocm_copy", "rocm_ipc", "rocm_gdr",
}

// ucxNames returns what each of UCX_TLS's names stands for here.
func ucxNames() map[string][]string {
	aliases := map[string][]string{}
	for names, meaning := range map[string][]string{
		"sm":                     {"shm", "cma"},
		"mm posix sysv xpmem":    {"shm"},
		"knem":                   {"cma"},
		"cuda":                   {"cuda_copy", "cuda_ipc", "gdrcopy"},
		"gdr_copy":               {"gdrcopy"},
		"rocm":                   {"rocm_copy", "rocm_ipc", "rocm_gdr"},
		"ib srd dc dc_x dc_mlx5": {"rdma"},

		"rc rc_v rc_x rc_verbs rc_mlx5": {"rdma"},
		"ud ud_v ud_x ud_verbs ud_mlx5": {"rdma"},
	} {
		for name := range strings.FieldsSeq(names) {
			aliases[name], aliases[name+":aux"] = meaning, meaning
		}
	}
	return aliases
}

// BindTransports is Bind for WEFT_TLS. It knows the registered transports, all of
// Weft's own, and UCX's names for them.
func (f Filter) BindTransports(registered []string) (Filter, error) {
	known, aliases := slices.Concat(ownTransports, registered), ucxNames()
	for _, name := range registered {
		delete(aliases, name) // another module's transport may have one of UCX's names
	}
	slices.Sort(known)
	bound, err := f.Bind(slices.Compact(known), aliases)
	if _, notASwitch := parseSwitch(strings.Join(f.names, "")); err != nil && notASwitch == nil {
		return Filter{}, fmt.Errorf("%s lists transports, as UCX_TLS does: the switch for TLS is %s", Transports, Encrypt)
	}
	if err != nil {
		return Filter{}, fmt.Errorf("%s: %w, or UCX's names such as sm, rc and cuda", Transports, err)
	}
	return bound, nil
}
