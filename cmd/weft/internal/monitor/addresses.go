// Package monitor serves a tool's metrics and state over HTTP, and asks a job for its state.
package monitor

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/settings"
)

// Expand returns the addresses that HOST:PORT or HOST:FIRST-LAST stands for.
func Expand(text string) (addresses []string, _ error) {
	const maxPorts = 4096
	host, ports, err := net.SplitHostPort(text)
	firstText, lastText, isRange := strings.Cut(ports, "-")
	if !isRange {
		lastText = firstText
	}
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(lastText, 10, 16)
	switch {
	case err != nil || firstErr != nil || lastErr != nil || first > last || isRange && first == 0 || host != "" && !settings.IsHost(host):
		return nil, fmt.Errorf("%q is not a host with a port or a range, such as 127.0.0.1:9400 or node0:9400-9407", text)
	case last-first >= maxPorts:
		return nil, fmt.Errorf("%q has over %d ports", text, maxPorts)
	}
	for port := first; port <= last; port++ {
		addresses = append(addresses, net.JoinHostPort(host, strconv.FormatUint(port, 10)))
	}
	return addresses, nil
}
