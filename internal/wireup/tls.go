package wireup

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/tlsrecord"
)

// LoadTLS reads the files that the settings name. With a CA, each side demands a
// certificate from it. Without one, certificates prove nothing, and the peer must
// prove itself as it would without TLS.
func LoadTLS(v settings.AccessValues) (*tls.Config, error) {
	config := &tls.Config{ServerName: v.ServerName, InsecureSkipVerify: v.CAFile == ""}
	if v.CAFile != "" {
		text, err := readPEM(v.CAFile)
		pool := x509.NewCertPool()
		if err == nil && !pool.AppendCertsFromPEM([]byte(text)) {
			err = errors.New("it holds no PEM certificate")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", settings.CAFile, err)
		}
		config.RootCAs, config.ClientCAs, config.ClientAuth = pool, pool, tls.RequireAndVerifyClientCert
	}
	if v.CertFile != "" {
		chain, err := readPEM(v.CertFile)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", settings.CertFile, err)
		}
		key, err := readPEM(v.KeyFile)
		if err == nil && encryptedKey.MatchString(key) {
			err = errors.New("it needs a passphrase: decrypt it with openssl pkey")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", settings.KeyFile, err)
		}
		pair, err := tls.X509KeyPair([]byte(chain), []byte(key))
		if err != nil {
			return nil, fmt.Errorf("%s and %s: %w", settings.CertFile, settings.KeyFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

var encryptedKey = regexp.MustCompile(`BEGIN ENCRYPTED PRIVATE KEY|Proc-Type: 4,ENCRYPTED`)

func readPEM(path string) (string, error) {
	text, err := settings.ReadText(path)
	if errors.Is(err, settings.ErrNotText) {
		err = errors.New("it is not PEM text in UTF-8: openssl converts from DER and PKCS#12")
	}
	return text, err
}

// anonymous is the certificate of a listener that was given none.
var anonymous = sync.OnceValues(func() (*tls.Certificate, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().AddDate(100, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, err
})

// adapt returns a copy of config for our use. Sessions are never resumed, so each
// peer's certificate is checked anew.
func adapt(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.MinVersion, config.NextProtos = tls.VersionTLS13, nil
	config.SessionTicketsDisabled, config.DynamicRecordSizingDisabled = true, true
	if len(config.Certificates) == 0 && config.GetCertificate == nil {
		config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return anonymous() }
	}
	return config
}

func verifiesItself(config *tls.Config) bool {
	return config.VerifyPeerCertificate != nil || config.VerifyConnection != nil
}

// secure starts TLS before all else, if the credentials require it.
func (l *Link) secure(c Credentials) error {
	switch {
	case c.TLS == nil:
		return nil
	case l.tcp == nil && !l.peer.SameUser:
		return &RefusalError{ErrUnauthorized, "with TLS on, another user must come over TCP"}
	case l.tcp == nil:
		return nil
	}
	if err := l.startTLS(c); err != nil {
		return err
	}
	l.conn = l.session.Conn
	return nil
}

// startTLS runs the TLS handshake on the TCP connection, and sets l.binding.
func (l *Link) startTLS(c Credentials) (err error) {
	if l.peer.Dialer {
		err = l.startClient(c)
	} else {
		err = l.startServer(c)
	}
	if err != nil {
		return err
	}
	state := l.session.Conn.ConnectionState()
	l.binding, err = state.ExportKeyingMaterial("EXPORTER-weft-wireup", nil, nonceSize)
	return err
}

func (l *Link) startClient(c Credentials) error {
	config := adapt(c.TLS)
	if c.Worker != (ID{}) && config.ServerName == "" && !config.InsecureSkipVerify {
		verifyChainOnly(config)
	}
	config.ServerName = cmp.Or(config.ServerName, c.host, "localhost")
	l.session = tlsrecord.New(l.tcp, config, true)
	// Not a hang-up, nor a refusal in the clear, but a failed check on either side.
	err := l.session.Conn.Handshake()
	if _, isIO := errors.AsType[net.Error](err); err != nil && !isIO && !hungUp(err) && notTLS(err) == nil {
		return &RefusalError{ErrUnauthorized, "TLS: " + Printable([]byte(err.Error()))}
	}
	l.certified = !config.InsecureSkipVerify || verifiesItself(config)
	return err
}

// verifyChainOnly is for a worker's address, which has no name to check: its secret
// tells which worker it is.
func verifyChainOnly(config *tls.Config) {
	theirs, theirsToo := config.VerifyPeerCertificate, config.VerifyConnection
	config.InsecureSkipVerify, config.VerifyPeerCertificate = true, nil
	config.VerifyConnection = func(state tls.ConnectionState) (err error) {
		options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
		if config.Time != nil {
			options.CurrentTime = config.Time()
		}
		var raw [][]byte
		for _, certificate := range state.PeerCertificates {
			options.Intermediates.AddCert(certificate)
			raw = append(raw, certificate.Raw)
		}
		state.VerifiedChains, err = state.PeerCertificates[0].Verify(options) // TLS 1.3 has at least one
		if err == nil && theirs != nil {
			err = theirs(raw, state.VerifiedChains)
		}
		if err == nil && theirsToo != nil {
			err = theirsToo(state)
		}
		return err
	}
}

func (l *Link) startServer(c Credentials) error {
	config := adapt(c.TLS)
	inForce := config
	if choose := config.GetConfigForClient; choose != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			if chosen == nil || err != nil {
				return nil, err
			}
			inForce = adapt(chosen)
			return inForce, nil
		}
	}
	l.session = tlsrecord.New(l.tcp, config, false)
	err := l.session.Conn.Handshake()
	switch header := notTLS(err); {
	case header == nil:
	case frameKind(header[0]) == frameHello:
		return &RefusalError{ErrUnauthorized, "the listener requires TLS: set WEFT_ENCRYPT=yes, or the certificates, on both sides"}
	case frameKind(header[0]) == frameProof:
		return errIntercepted
	}
	l.certified = vouchesForClient(inForce, l.session.Conn.ConnectionState())
	return err
}

// vouchesForClient reports whether the client's certificate admits it. Without ClientCAs,
// crypto/tls verifies against the public CAs, from which anybody can get a certificate.
func vouchesForClient(config *tls.Config, state tls.ConnectionState) bool {
	verified := len(state.VerifiedChains) > 0
	if verifiesItself(config) {
		return verified || config.ClientAuth == tls.RequireAnyClientCert
	}
	return verified && config.ClientCAs != nil
}

// notTLS returns what arrived in place of a record's header, if that is what err says.
func notTLS(err error) []byte {
	if e, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return e.RecordHeader[:]
	}
	return nil
}

// tlsRefusal returns the refusal that a TLS client's error stands for, or nil.
func tlsRefusal(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return &RefusalError{ErrUnauthorized, "the listener ended the TLS handshake: " + op.Err.Error()}
	}
	// A record's header is as long as a frame's and the reason of a refusal.
	switch header := notTLS(err); {
	case header == nil:
		return nil
	case frameKind(header[0]) != frameRefusal:
		return ErrNotWeft
	case ReasonError(header[frameHeader]) == ErrNoTLS:
		return &RefusalError{ErrUnauthorized, "the listener does not use TLS from the start: set WEFT_ENCRYPT=yes, or the certificates, on both sides"}
	default:
		return &RefusalError{ReasonError(header[frameHeader]), "the listener refused the connection before TLS was up: its log says why"}
	}
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET)
}
