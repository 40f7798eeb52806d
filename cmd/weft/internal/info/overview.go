// Package info prints what a worker can do on this machine.
package info

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/uct"
)

// Overview prints the transports and the settings.
func Overview(out io.Writer, w *ucp.Worker) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Transports")
	for _, t := range w.Transports() {
		fmt.Fprintf(table, "  %s\t%s\n", t.Name, t.Summary)
		for _, line := range details(t) {
			fmt.Fprintf(table, "  \t  %s\n", line)
		}
	}
	fmt.Fprintln(table, "\nSettings (* is set in the environment or the settings file)")
	for _, s := range settings.Table {
		mark, value := " ", s.Text()
		if value != s.Default {
			mark = "*"
			if s.Secret {
				value = "(hidden)"
			}
		}
		fmt.Fprintf(table, "%s %s\t%s\t%s\n", mark, s.Name, cmp.Or(value, "-"), s.Help)
	}
	return table.Flush()
}

func details(t ucp.TransportInfo) []string {
	if t.Err != nil {
		return []string{"not usable: " + t.Err.Error()}
	}
	a := t.Attrs
	lines := []string{fmt.Sprintf("can: %s; reach: %s", a.Abilities, a.Reach)}
	if a.Abilities.Has(uct.Messages) {
		lines = append(lines, fmt.Sprintf("messages: %s; short to %s, copied to %s",
			formatCost(a.Message), settings.FormatBytes(a.MaxShort), settings.FormatBytes(a.MaxCopy)))
	}
	if len(a.Memory) > 0 {
		classes := make([]string, len(a.Memory))
		for i, class := range a.Memory {
			classes[i] = class.String()
		}
		lines = append(lines, fmt.Sprintf("memory: %s; %s", formatCost(a.Access), strings.Join(classes, ", ")))
	}
	return lines
}

func formatCost(c uct.Cost) string {
	return fmt.Sprintf("%s + %g GB/s", c.Latency+c.Overhead, c.Bandwidth/1e9)
}

// Has says why the named transport cannot be used, if it cannot.
func Has(w *ucp.Worker, name string) error {
	var names []string
	for _, t := range w.Transports() {
		names = append(names, t.Name)
		switch {
		case !strings.EqualFold(t.Name, name):
		case t.Err != nil:
			return fmt.Errorf("%s is not usable: %w", t.Name, t.Err)
		default:
			return nil
		}
	}
	return fmt.Errorf("this program has no transport %q: it has %s", name, strings.Join(names, ", "))
}
