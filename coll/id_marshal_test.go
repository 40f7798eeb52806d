package coll

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// secrets has each type that holds one.
type secrets struct {
	Address ucp.Address
	Key     ucp.Key
	ID      ID
}

func newSecrets(t *testing.T) (s secrets) {
	worker, err := ucp.NewWorker()
	require.NoError(t, err)
	defer worker.Close()
	region, err := worker.Expose(ucm.Bytes(nil), ucp.Read)
	require.NoError(t, err)
	s.Key = region.Key()
	s.Address, err = worker.Address()
	require.NoError(t, err)
	s.ID, err = NewID()
	require.NoError(t, err)
	require.NoError(t, s.ID.Discard())
	return s
}

func TestSecretsMakeTheRoundTrip(t *testing.T) {
	for _, want := range []secrets{newSecrets(t), {}} {
		var fromJSON, fromXML, fromGob secrets
		text, err := json.Marshal(want)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &fromJSON))
		text, err = xml.Marshal(want)
		require.NoError(t, err)
		require.NoError(t, xml.Unmarshal(text, &fromXML))
		var stream bytes.Buffer
		require.NoError(t, gob.NewEncoder(&stream).Encode(want))
		require.NoError(t, gob.NewDecoder(&stream).Decode(&fromGob))
		for _, got := range []secrets{fromJSON, fromXML, fromGob} {
			require.True(t, got == want) //nolint:testifylint // users compare IDs with ==, which is stricter than Equal
		}
	}
	for _, bad := range []string{`{"Key":{}}`, `{"Key":"weft key (redacted)"}`, `{"Address":"x"}`, `{"ID":"x"}`} {
		require.Error(t, json.Unmarshal([]byte(bad), new(secrets)), bad)
	}
}

func TestSecretsStayOutOfLogs(t *testing.T) {
	s := newSecrets(t)
	var nested any = s
	for range 40 {
		nested = []any{nested}
	}
	var out bytes.Buffer
	for _, value := range []any{s.Address, s.Key, &s.ID, s, &s, nested, map[ucp.Key]ID{s.Key: s.ID}} {
		for _, handler := range []slog.Handler{slog.NewTextHandler(&out, nil), slog.NewJSONHandler(&out, nil)} {
			slog.New(handler).With("early", value).Info("test", "value", value)
		}
		fmt.Fprintf(&out, "%v %+v %#v %s\n", value, value, value, value)
	}
	require.Contains(t, out.String(), `"Key":"weft key (redacted)"`)
	for _, text := range []string{s.Address.Encode(), s.Key.Encode(), s.ID.Encode()} {
		require.NotContains(t, out.String(), text)
	}
}
