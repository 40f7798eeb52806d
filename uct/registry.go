package uct

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Transport is an entry of the registry.
type Transport struct {
	// Name is the transport's name in WEFT_TLS: up to 32 lower-case letters, digits and _.
	Name string
	// Summary is one line for `weft info`.
	Summary string
	// Open makes a worker's instance, or returns why the transport cannot run on this machine.
	Open func(Config) (Iface, error)
	// Predict, if set, returns the attributes that the transport would have at another site, assuming
	// that the drivers there work. Without Predict, the transport is assumed to be the same at every
	// site.
	Predict func(Site) (Attrs, error)
}

var (
	registryMu sync.Mutex
	registry   []Transport
	validName  = regexp.MustCompile(`^[a-z0-9_]{1,32}$`)
)

// Register adds t for workers made from now on. Call it from init. It panics if
// t is malformed or its name is taken.
func Register(t Transport) {
	registryMu.Lock()
	defer registryMu.Unlock()
	if !validName.MatchString(t.Name) || t.Open == nil {
		panic(fmt.Sprintf("uct: transport %q needs a valid Name and an Open", t.Name))
	}
	i, taken := slices.BinarySearchFunc(registry, t.Name, func(t Transport, name string) int {
		return strings.Compare(t.Name, name)
	})
	if taken {
		panic(fmt.Sprintf("uct: transport %q is registered twice", t.Name))
	}
	registry = slices.Insert(registry, i, t)
}

// Transports returns the registered transports, sorted by name.
func Transports() []Transport {
	registryMu.Lock()
	defer registryMu.Unlock()
	return slices.Clone(registry)
}

// Lookup returns the registered transport of that name.
func Lookup(name string) (Transport, bool) {
	for _, t := range Transports() {
		if t.Name == name {
			return t, true
		}
	}
	return Transport{}, false
}
