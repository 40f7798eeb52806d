package monitor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/internal/diag/chrometrace"
	"github.com/weft/weft/internal/diag/jobstate"
)

// Target is the debug handler of one process.
type Target struct{ name, url string }

// ParseTargets accepts the addresses that Expand accepts, and URLs of debug handlers.
func ParseTargets(args []string) (targets []Target, _ error) {
	seen := map[string]bool{}
	add := func(name, url string) {
		if !seen[name] {
			seen[name] = true
			targets = append(targets, Target{name, url})
		}
	}
	for _, arg := range args {
		if strings.Contains(arg, "://") {
			u, err := url.Parse(arg)
			if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || u.RawQuery != "" {
				return nil, errors.New("a URL must have the form http://HOST:PORT/PATH/ or https://HOST:PORT/PATH/")
			}
			u.Path = cmp.Or(u.Path, debugPath)
			add(arg, strings.TrimSuffix(u.String(), "/")+"/")
			continue
		}
		addresses, err := Expand(arg)
		if err != nil {
			return nil, err
		}
		if strings.HasPrefix(arg, ":") {
			return nil, fmt.Errorf("%q has no host", arg)
		}
		for _, address := range addresses {
			add(address, (&url.URL{Scheme: "http", Host: address, Path: debugPath}).String())
		}
	}
	return targets, nil
}

// States queries all targets concurrently. For a process that does not answer, only Address and
// Error are set.
func States(ctx context.Context, targets []Target, timeout time.Duration) []jobstate.Process {
	states, errs := queryAll[jobstate.Process](ctx, targets, "status", timeout)
	for i, t := range targets {
		if errs[i] == nil && states[i].PID == 0 {
			errs[i] = errNotWeft
		}
		if errs[i] != nil {
			states[i] = jobstate.Process{Error: errs[i].Error()}
		}
		states[i].Address = t.name
	}
	return states
}

// Trace records a trace on all targets concurrently, and merges the traces of those that answer.
func Trace(ctx context.Context, targets []Target, length, timeout time.Duration) (chrometrace.File, error) {
	files, errs := queryAll[chrometrace.File](ctx, targets, fmt.Sprintf("trace?seconds=%.9f", length.Seconds()), length+timeout)
	var answers []chrometrace.File
	for i, t := range targets {
		if errs[i] == nil && files[i].Other.Start.IsZero() {
			errs[i] = errNotWeft
		}
		if errs[i] != nil {
			errs[i] = fmt.Errorf("%s: %w", t.name, errs[i])
			continue
		}
		answers = append(answers, files[i])
	}
	return chrometrace.Merge(answers), errors.Join(errs...)
}

func queryAll[T any](ctx context.Context, targets []Target, path string, timeout time.Duration) ([]T, []error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answers, errs := make([]T, len(targets)), make([]error, len(targets))
	var all sync.WaitGroup
	for i, t := range targets {
		all.Go(func() {
			answers[i], errs[i] = query[T](ctx, t.url+path)
			if errs[i] != nil && ctx.Err() != nil {
				errs[i] = fmt.Errorf("no answer after %s: it may be stopped, or cut off", timeout)
			}
		})
	}
	all.Wait()
	return answers, errs
}

var errNotWeft = errors.New("the answer is not from Weft's debug handler")

// client connects only to the addresses that it is given. It uses no proxy and follows no redirect.
var client = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func query[T any](ctx context.Context, address string) (answer T, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return answer, err
	}
	response, err := client.Do(request)
	if err != nil {
		return answer, errors.Unwrap(err) // without the URL
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 200))
		return answer, fmt.Errorf("HTTP %d: %q", response.StatusCode, strings.TrimSpace(string(reason)))
	}
	const maxAnswer = 256 << 20
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&answer); err != nil {
		return answer, fmt.Errorf("%w: %w", errNotWeft, err)
	}
	return answer, nil
}
