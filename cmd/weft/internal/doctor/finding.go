package doctor

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// Status says how much a finding matters.
type Status string

const (
	OK      Status = "ok"
	Absent  Status = "absent"  // optional, and not here or not asked for
	Warning Status = "warning" // jobs run, but slowly or at risk
	Broken  Status = "broken"  // jobs fail, or get wrong data
)

// Finding is the outcome of one check.
type Finding struct {
	Check   string `json:"check"`
	Subject string `json:"subject"`
	Status  Status `json:"status"`
	Detail  string `json:"detail"`
	Remedy  string `json:"remedy"`
}

// topic is a check and its subject, about which findings are made.
type topic struct{ check, subject string }

func (t topic) finding(s Status, detail, remedy string) Finding {
	return Finding{t.check, t.subject, s, strings.ReplaceAll(strings.TrimSpace(detail), "\n", "; "), remedy}
}

func (t topic) ok(detail string) Finding { return t.finding(OK, detail, "") }

// Report is every finding about a machine.
type Report []Finding

// Count returns the number of findings with this status.
func (r Report) Count(s Status) (n int) {
	for _, f := range r {
		if f.Status == s {
			n++
		}
	}
	return n
}

// WriteJSON writes a line for each finding.
func (r Report) WriteJSON(out io.Writer) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for _, f := range r {
		if err := encoder.Encode(f); err != nil {
			return err
		}
	}
	return nil
}

// WriteText writes a table, with each remedy under its finding.
func (r Report) WriteText(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, f := range r {
		status := string(f.Status)
		if f.Status == Warning || f.Status == Broken {
			status = strings.ToUpper(status)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", status, strings.TrimSpace(f.Check+" "+f.Subject), f.Detail)
		if f.Remedy != "" {
			fmt.Fprintf(table, "\t\t-> %s\n", f.Remedy)
		}
	}
	fmt.Fprintf(table, "\nBroken: %d. Warnings: %d.\n", r.Count(Broken), r.Count(Warning))
	return table.Flush()
}
