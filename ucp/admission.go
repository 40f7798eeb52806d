package ucp

import (
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/tlsrecord"
	"github.com/weft/weft/internal/wireup"
	"github.com/weft/weft/uct"
)

// admission holds the networks on which a worker meets peers, and the credentials that it requires.
// tokens and tls are called for each connection, so credentials can change while the worker runs.
// It needs no lock.
type admission struct {
	network wireup.Network
	tokens  func() ([]string, error)
	tls     func() (*tls.Config, error) // nil unless TLS is required

	// reserved counts what WEFT_MAX_ENDPOINTS covers besides the worker's endpoints:
	// sockets, and connections that are being set up. It grows only under the lock.
	reserved atomic.Int64
}

// openAdmission must run after the worker's settings and log are set.
func (w *Worker) openAdmission(config workerConfig) (err error) {
	for _, unknown := range w.settings.UnknownSettings {
		w.warnOfSetting(unknown)
	}
	if w.admission.network, err = wireup.NewNetwork(w.settings, w.warnOfSetting); err != nil {
		return err
	}
	w.admission.tokens = cleanTokens(config.tokens)
	switch {
	case w.admission.tokens != nil:
	case w.settings.TokenFile != "":
		w.admission.tokens = func() ([]string, error) { return settings.ReadTokens(w.settings.TokenFile) }
	default:
		w.admission.tokens = fixedToken(w.settings.Token)
		w.settings.Token = "" // keep the secret only in the closure; see redact.go
	}
	switch {
	case config.tls == nil && w.settings.Encrypt:
		w.admission.tls = func() (*tls.Config, error) { return wireup.LoadTLS(w.settings.AccessValues) }
	case config.tls == nil:
	case config.tls.MaxVersion != 0 && config.tls.MaxVersion < tls.VersionTLS13:
		return errors.New("the tls.Config rules out TLS 1.3, which Weft requires")
	default:
		w.admission.tls = func() (*tls.Config, error) { return config.tls, nil }
	}
	_, err = w.credentials(w.connConfig(nil)) // report a bad token or certificate file now
	return err
}

var settingWarnings sync.Map

// warnOfSetting logs a warning once in the process, which may have many workers.
func (w *Worker) warnOfSetting(text string) {
	if _, logged := settingWarnings.LoadOrStore(text, true); !logged {
		w.log.Warn("weft: a setting has no effect", "cause", text)
	}
}

// fixedToken returns nil for an empty token.
func fixedToken(token string) func() ([]string, error) {
	if settings.Clean(token) == "" {
		return nil
	}
	return func() ([]string, error) { return []string{token}, nil }
}

// cleanTokens removes the space and one pair of quotes around the tokens that a program
// supplies, and skips empty ones. Package settings has done so for its own tokens.
func cleanTokens(source func() ([]string, error)) func() ([]string, error) {
	if source == nil {
		return nil
	}
	return func() (cleaned []string, _ error) {
		tokens, err := source()
		for _, token := range tokens {
			token = settings.Clean(token)
			if token != "" {
				cleaned = append(cleaned, token)
			}
		}
		return cleaned, err
	}
}

func (w *Worker) connConfig(opts []ConnOption) connConfig {
	config := connConfig{tokens: w.admission.tokens, anyone: w.settings.InsecureNoAuth}
	for _, opt := range opts {
		opt(&config)
	}
	return config
}

// credentials returns the current credentials for a Listen or Dial. A token source that returns no
// token is an error, so that a listener that loses its tokens does not start to admit peers without
// one.
func (w *Worker) credentials(config connConfig) (wireup.Credentials, error) {
	c := wireup.Credentials{Anyone: config.anyone}
	if config.tokens != nil {
		tokens, err := config.tokens()
		if err != nil {
			return c, err
		}
		for _, token := range tokens {
			c.Keys = append(c.Keys, []byte(token))
		}
		if len(c.Keys) == 0 || len(c.Keys) > wireup.MaxKeys {
			return c, fmt.Errorf("there are %d tokens: give 1 to %d", len(c.Keys), wireup.MaxKeys)
		}
	}
	return w.withTLS(c)
}

// withTLS adds what the worker's settings say about encryption.
func (w *Worker) withTLS(c wireup.Credentials) (_ wireup.Credentials, err error) {
	c.Plaintext = w.settings.Plaintext
	if w.admission.tls != nil {
		c.TLS, err = w.admission.tls()
	}
	return c, err
}

var errInTheClear = errors.New("TLS is required, and it would cross the network unencrypted")

// checkEncryption rules out a transport that could leave the host without TLS, where
// that is required. It does so for a peer on this host too, as a NIC may send that
// traffic to a switch.
func (a *admission) checkEncryption(t *transport) error {
	if _, encrypts := t.iface.(tlsrecord.Carrier); a.tls != nil && t.Attrs.Reach == uct.Network && !encrypts {
		return errInTheClear
	}
	return nil
}

// checkRoom returns an error if the worker has reached WEFT_MAX_ENDPOINTS. It runs with the lock.
func (w *Worker) checkRoom() error {
	limit := w.settings.MaxEndpoints
	if len(w.endpoints)+int(w.admission.reserved.Load()) >= limit {
		return &wireup.RefusalError{Reason: wireup.ErrUnavailable,
			Text: fmt.Sprintf("worker %s has %s, which is its %s", w.id, countOf(limit, "endpoint"), settings.MaxEndpoints)}
	}
	return nil
}

// reserve counts a connection against WEFT_MAX_ENDPOINTS in advance, so that the limit cannot fail
// its installation after the peer has begun to use it. It runs with the lock.
func (w *Worker) reserve() error {
	if w.closed {
		return errWorkerClosed
	}
	if err := w.checkRoom(); err != nil {
		return err
	}
	w.admission.reserved.Add(1)
	return nil
}

// unreserve undoes reserve. It needs no lock.
func (w *Worker) unreserve() { w.admission.reserved.Add(-1) }
