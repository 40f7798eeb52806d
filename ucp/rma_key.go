package ucp

import (
	"unique"

	"github.com/weft/weft/internal/wire"
)

// Key lets a peer attach one region. It holds a secret, so it prints redacted;
// Encode and ParseKey carry it as text, as do JSON and gob.
type Key struct {
	secret unique.Handle[string] // comparable, and package fmt prints only its pointer; see redact.go
}

const (
	keyPrefix = "weftkey1-"
	keySize   = 16
)

func keyWith(secret []byte) Key { return Key{unique.Make(string(secret))} }

// ParseKey reads what Key.Encode wrote.
func ParseKey(s string) (Key, error) {
	body, err := wire.ParseText(keyPrefix, s)
	if err == nil && len(body) != keySize {
		err = wire.ErrDamaged
	}
	if err != nil {
		return Key{}, &OpError{Op: "parse key", Err: err}
	}
	return keyWith(body), nil
}

// Encode returns the key, secret included, as URL-safe text.
func (k Key) Encode() string {
	if k == (Key{}) {
		return ""
	}
	return wire.Text(keyPrefix, []byte(k.secret.Value()))
}

// String hides the secret.
func (k Key) String() string { return "weft key (redacted)" }

// GoString is String, for the %#v verb.
func (k Key) GoString() string { return k.String() }
