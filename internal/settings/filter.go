package settings

import (
	"fmt"
	"slices"
	"strings"
)

// Filter picks names from a set: all of them, those listed, or after a leading
// ^ all but those listed. Letter case is ignored. The zero Filter allows all.
type Filter struct {
	names   []string
	exclude bool
}

func parseFilter(text string) (Filter, error) {
	list, exclude := strings.CutPrefix(text, "^")
	f := Filter{exclude: exclude}
	f.names = listItems(strings.ToLower(Clean(list)))
	if strings.Contains(list, "^") {
		return Filter{}, fmt.Errorf("in %q, ^ may only come first, where it excludes the whole list", text)
	}
	all := slices.Contains(f.names, "all")
	if len(f.names) == 0 || all && exclude {
		return Filter{}, fmt.Errorf("%q leaves nothing to use", text)
	}
	if all {
		return Filter{}, nil
	}
	return f, nil
}

// Bind replaces aliases by what they stand for, and checks that every other
// name is known.
func (f Filter) Bind(known []string, aliases map[string][]string) (Filter, error) {
	bound := Filter{exclude: f.exclude}
	for _, name := range f.names {
		switch {
		case aliases[name] != nil:
			bound.names = append(bound.names, aliases[name]...)
		case slices.ContainsFunc(known, func(k string) bool { return strings.EqualFold(k, name) }):
			bound.names = append(bound.names, name)
		default:
			return Filter{}, fmt.Errorf("unknown name %q: use %s", name, strings.Join(known, ", "))
		}
	}
	return bound, nil
}

// Names returns the names that are listed, in lower case.
func (f Filter) Names() []string { return slices.Clone(f.names) }

// Without returns the filter without the names for which drop returns true. If no name is left,
// the filter allows all.
func (f Filter) Without(drop func(name string) bool) Filter {
	return Filter{names: slices.DeleteFunc(f.Names(), drop), exclude: f.exclude}
}

// Allows reports whether the filter lets name through.
func (f Filter) Allows(name string) bool {
	return f.All() || slices.Contains(f.names, strings.ToLower(name)) != f.exclude
}

// Excludes reports whether name is listed after a ^.
func (f Filter) Excludes(name string) bool { return f.exclude && !f.Allows(name) }

// All reports whether the filter lets everything through.
func (f Filter) All() bool { return len(f.names) == 0 }
