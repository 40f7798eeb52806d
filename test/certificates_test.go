package test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// certificate is a CA's, or one that a CA has issued.
type certificate struct {
	t *testing.T
	tls.Certificate
}

func newCA(t *testing.T) certificate {
	return certificate{t: t}.sign(&x509.Certificate{Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, BasicConstraintsValid: true}, time.Hour)
}

// issue returns a certificate for 127.0.0.1 and the name "pod".
func (c certificate) issue(lifetime time.Duration) certificate {
	return c.sign(&x509.Certificate{DNSNames: []string{"pod"}, IPAddresses: []net.IP{{127, 0, 0, 1}}}, lifetime)
}

func (c certificate) sign(template *x509.Certificate, lifetime time.Duration) certificate {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(c.t, err)
	if c.Leaf == nil {
		c.Leaf, c.PrivateKey = template, private
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-24*time.Hour), time.Now().Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, c.Leaf, public, c.PrivateKey)
	require.NoError(c.t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(c.t, err)
	return certificate{c.t, tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}}
}

func (c certificate) pem() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Leaf.Raw}))
}

func (c certificate) keyPEM() string {
	der, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	require.NoError(c.t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

// trustSetting returns the setting that makes a side trust the CA.
func (c certificate) trustSetting() string { return "WEFT_CA_FILE=" + writeFile(c.t, c.pem()) }

// certSettings returns the settings that give a side this certificate, followed by more.
func (c certificate) certSettings(more ...string) []string {
	return append([]string{"WEFT_CERT_FILE=" + writeFile(c.t, c.pem()), "WEFT_KEY_FILE=" + writeFile(c.t, c.keyPEM())}, more...)
}

// mutualConfig is the configuration of a side that has a certificate from the CA, and demands one.
func (c certificate) mutualConfig() *tls.Config {
	pool := x509.NewCertPool()
	pool.AddCert(c.Leaf)
	return &tls.Config{
		Certificates: []tls.Certificate{c.issue(time.Hour).Certificate},
		RootCAs:      pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert,
	}
}
