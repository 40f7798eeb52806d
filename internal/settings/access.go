package settings

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// The names of the settings that control who may connect, and on which addresses.
const (
	TokenFile      = "WEFT_TOKEN_FILE"
	InsecureNoAuth = "WEFT_INSECURE_NO_AUTH"
	Encrypt        = "WEFT_ENCRYPT"
	CertFile       = "WEFT_CERT_FILE"
	KeyFile        = "WEFT_KEY_FILE"
	CAFile         = "WEFT_CA_FILE"
	ServerName     = "WEFT_SERVER_NAME"
	MaxEndpoints   = "WEFT_MAX_ENDPOINTS"
	SocketDir      = "WEFT_SOCKET_DIR"
	Ports          = "WEFT_PORTS"
	Advertise      = "WEFT_ADVERTISE"
)

// AccessValues holds the settings that control who may connect, and on which addresses.
type AccessValues struct {
	TokenFile                 string
	InsecureNoAuth            bool
	Encrypt                   bool // TLS is required: by WEFT_ENCRYPT=yes, a certificate or a CA
	Plaintext                 bool // WEFT_ENCRYPT is no; Encrypt takes precedence
	CertFile, KeyFile, CAFile string
	ServerName                string
	MaxEndpoints              int
	SocketDir                 string
	Ports                     PortRange
	Advertise                 []HostPort
}

// PortRange is the ports from First to Last. The zero range stands for any.
type PortRange struct{ First, Last int }

// HostPort is a host's name or address, and a port or 0.
type HostPort struct {
	Host string
	Port int
}

var accessTable = []Setting{
	{Name: TokenFile, Help: "file of tokens, one a line, read at each connection",
		parse: into(parsePath, func(v *Values) *string { return &v.TokenFile })},
	{Name: InsecureNoAuth, Default: "no", Help: "without a token, Listen and Dial trust anybody",
		parse: into(parseSwitch, func(v *Values) *bool { return &v.InsecureNoAuth })},
	{Name: Encrypt, Default: "auto", Help: "auto encrypts TCP that leaves the host; yes requires TLS everywhere, which rules out RDMA; no on both sides turns it off",
		parse: parseEncrypt},
	{Name: CertFile, Help: "PEM file of our certificate chain",
		parse: into(parsePath, func(v *Values) *string { return &v.CertFile })},
	{Name: KeyFile, Help: "PEM file of its private key",
		parse: into(parsePath, func(v *Values) *string { return &v.KeyFile })},
	{Name: CAFile, Help: "PEM file of the CAs, one of which must vouch for each peer",
		parse: into(parsePath, func(v *Values) *string { return &v.CAFile })},
	{Name: ServerName, Help: "name to expect in a listener's certificate",
		parse: into(parseText, func(v *Values) *string { return &v.ServerName })},
	{Name: MaxEndpoints, Default: "65536", Help: "endpoints that a worker has at a time",
		parse: into(countIn(1, 1<<30), func(v *Values) *int { return &v.MaxEndpoints })},
	{Name: SocketDir, Help: "directory in which containers with separate networks find each other",
		parse: into(parsePath, func(v *Values) *string { return &v.SocketDir })},
	{Name: Ports, Default: "any", Help: "port, or range of ports, for a worker's address",
		parse: into(parsePorts, func(v *Values) *PortRange { return &v.Ports })},
	{Name: Advertise, Help: "hosts or host:ports that forward to a worker's address",
		parse: into(parseHosts, func(v *Values) *[]HostPort { return &v.Advertise })},
}

func (v *Values) checkAccess() error {
	v.Encrypt = v.Encrypt || v.CertFile != "" || v.CAFile != ""
	switch {
	case v.Token != "" && v.TokenFile != "":
		return fmt.Errorf("set %s or %s, not both", Token, TokenFile)
	case (v.CertFile == "") != (v.KeyFile == ""):
		return fmt.Errorf("set both %s and %s, or neither", CertFile, KeyFile)
	}
	return nil
}

func parseEncrypt(v *Values, text string) error {
	if strings.EqualFold(text, "auto") {
		v.Encrypt, v.Plaintext = false, false
		return nil
	}
	on, err := parseSwitch(text)
	if err != nil {
		return fmt.Errorf("unknown value %q: use auto, yes or no", text)
	}
	v.Encrypt, v.Plaintext = on, !on
	return nil
}

const pemStart = "-----BEGIN"

var errNotPath = errors.New("it takes the path of a file, not its content")

func parsePath(text string) (string, error) {
	if strings.Contains(text, pemStart) || strings.Contains(text, "\n") {
		return "", errNotPath
	}
	return text, nil
}

func parsePorts(text string) (PortRange, error) {
	if strings.EqualFold(text, "any") || text == "0" {
		return PortRange{}, nil
	}
	firstText, lastText, isRange := strings.Cut(text, "-")
	if !isRange {
		lastText = firstText
	}
	first, firstOK := parsePort(strings.TrimSpace(firstText))
	last, lastOK := parsePort(strings.TrimSpace(lastText))
	if !firstOK || !lastOK || first > last {
		return PortRange{}, fmt.Errorf("%q is not any, a port, or a range such as 7000-7015", text)
	}
	return PortRange{first, last}, nil
}

func parsePort(text string) (int, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	return int(port), err == nil && port != 0
}

var hostName = regexp.MustCompile(`^[\w.-]{1,240}$`)

// IsHost reports whether text has the form of a host's name or IP address.
func IsHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || hostName.MatchString(text)
}

func parseHosts(text string) (hosts []HostPort, _ error) {
	const maxHosts = 16
	for _, item := range listItems(text) {
		h, ok := HostPort{Host: strings.Trim(item, "[]")}, true
		if host, port, err := net.SplitHostPort(item); err == nil {
			h.Host = host
			h.Port, ok = parsePort(port)
		}
		if !ok || !IsHost(h.Host) {
			return nil, fmt.Errorf("%q is not a host or a host:port, such as node0:7000 or [::1]:7000", item)
		}
		hosts = append(hosts, h)
	}
	if len(hosts) > maxHosts {
		return nil, fmt.Errorf("it lists %d hosts, and %d is the most", len(hosts), maxHosts)
	}
	return hosts, nil
}
