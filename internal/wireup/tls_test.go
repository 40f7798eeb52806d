package wireup

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/settings"
)

func TestKeysInOtherFormsAreNamedAsSuch(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	for content, want := range map[string]string{
		"\x30\x82\x01\x00": "from DER", "-----BEGIN ENCRYPTED PRIVATE KEY-----\n": "passphrase",
	} {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := LoadTLS(settings.AccessValues{CertFile: os.DevNull, KeyFile: path})
		require.ErrorContains(t, err, settings.KeyFile)
		require.ErrorContains(t, err, want)
	}
}

func TestACertificateFromAPublicCAAdmitsNobody(t *testing.T) {
	verified := tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{{}}}}
	config := &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert}
	require.False(t, certificateAdmitsClient(config, verified))
	config.ClientCAs = x509.NewCertPool()
	require.True(t, certificateAdmitsClient(config, verified))
	require.False(t, certificateAdmitsClient(config, tls.ConnectionState{}))
}
