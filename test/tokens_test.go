package test

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/wireup"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

func TestTokensRotateWithoutARestart(t *testing.T) {
	file := writeFile(t, "old")
	server, port := serveOnOtherHost(t, "WEFT_TOKEN_FILE="+file, "WEFT_INSECURE_NO_AUTH=yes")
	h := newHost(t, ucp.WithToken("old"))
	first, err := h.connectAndEcho(port.address)
	require.NoError(t, err)

	ours := []string{"old"}
	h = newHost(t, ucp.WithTokenSource(func() ([]string, error) { return ours, nil }))
	for _, step := range []struct {
		theirs, ours string
		want         error
	}{
		{"old", "new", ucp.ErrAuth},
		{"old", "new old", nil},
		{"old\nnew", "old", nil},
		{"old\nnew", "new", nil},
		{"new", "old", ucp.ErrAuth},
		{"", "new", ucp.ErrPeerLost}, // a listener that has lost its tokens admits nobody
		{"new\n2\n3\n4\n5", "new", ucp.ErrPeerLost},
		{"new", "1 2 3 new", nil},
	} {
		require.NoError(t, os.WriteFile(file, []byte(step.theirs), 0o600))
		ours = strings.Fields(step.ours)
		_, err := h.connectAndEcho(port.address)
		require.ErrorIs(t, err, step.want, step)
	}
	for _, ours = range [][]string{nil, strings.Fields("1 2 3 4 new")} {
		_, err = h.connectAndEcho(port.address)
		require.ErrorContains(t, err, "give 1 to 4")
	}

	_, err = checkEcho(h.ctx, first, payload)
	require.NoError(t, err)
	server.kill()
	require.Equal(t, 1, strings.Count(server.log.String(), "level=WARN"))
	require.Contains(t, server.log.String(), "WEFT_TOKEN_FILE: it holds no token")
}

func TestSecretsStayOutOfLogsAndErrors(t *testing.T) {
	ca := newCA(t)
	own := ca.issue(time.Hour)
	here, there := twoHosts(t, own.certSettings(ca.trustSetting(), withToken, "WEFT_SERVER_NAME=pod", "WEFT_LOG_LEVEL=debug")...)
	server := here.serve("10.0.0.1:0")
	keyLine := strings.Split(own.keyPEM(), "\n")[1]
	var output strings.Builder
	for _, c := range [][]string{
		{server.listener}, {server.address}, {server.listener, withToken + "x"},
		// Each of these has a secret in the wrong place.
		{server.address[:len(server.address)-1]}, {server.address[1:]}, {server.key},
		{server.listener, "WEFT_TOKEN=", "WEFT_TOKEN_FILE=hunter2"},
		{server.listener, "WEFT_TOKNE=hunter2"},
		{server.listener, "WEFT_SETTINGS_FILE=" + writeFile(t, "hunter2")},
		{server.listener, "WEFT_KEY_FILE=" + own.keyPEM()},
		{server.listener, "WEFT_KEY_FILE=" + keyLine},
		{server.listener, "WEFT_CERT_FILE=" + writeFile(t, own.keyPEM())},
		{server.listener, "WEFT_CA_FILE=" + writeFile(t, own.keyPEM())},
	} {
		client := there.start("client", append(c[1:], addressVariable+"="+c[0])...)
		output.WriteString(client.result() + "\n" + client.log.String())
	}
	server.kill()
	output.WriteString(there.runClient(server.address) + server.log.String())
	require.Contains(t, output.String(), "dropped a connection")
	for _, secret := range []string{"hunter2", server.address[10:30], server.key[10:30], keyLine[30:]} {
		require.NotContains(t, output.String(), secret)
	}
}

func TestPrintingAValueShowsNoSecret(t *testing.T) {
	t.Setenv("WEFT_TOKEN", "hunter2")
	h := newHost(t, ucp.WithTransports("tcp"))
	address, addressErr := h.Address()
	region, exposeErr := h.Expose(ucm.Bytes(make([]byte, 8)), ucp.Read)
	e, connectErr := h.Dial(h.ctx, h.listener.Addr().String())
	require.NoError(t, errors.Join(addressErr, exposeErr, connectErr))
	remote, err := e.Attach(h.ctx, region.Key())
	require.NoError(t, err)
	request := e.PostRecv(tagData, ucp.Exact, ucm.Bytes(nil))
	parsed, addressErr := wireup.ParseAddress(address.Encode())
	key, keyErr := wire.ParseText("weftkey1-", region.Key().Encode())
	require.NoError(t, errors.Join(addressErr, keyErr, h.Close())) // so that nothing changes under the printer

	var printed strings.Builder
	for _, value := range []any{h.Worker, h.listener, address, region, region.Key(), e, remote, request, ucp.Status{From: e}, ucp.Inspect()} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
			fmt.Fprintf(&printed, verb, value)
			fmt.Fprintf(&printed, verb, struct{ hidden any }{value})
		}
		slog.New(slog.NewJSONHandler(&printed, nil)).Info("", "value", value)
	}
	for _, secret := range [][]byte{[]byte("hunter2"), parsed.Secret[:], key, []byte(address.Encode()[10:30]), []byte(region.Key().Encode()[10:30])} {
		for _, verb := range []string{"%s", "%x", "%d", "%#v"} {
			form := strings.Trim(strings.TrimPrefix(fmt.Sprintf(verb, secret), "[]byte"), "[]{}")
			require.False(t, strings.Contains(printed.String(), form), "%q shows as %s", secret, verb) //nolint:testifylint // NotContains would print megabytes
		}
	}
}
