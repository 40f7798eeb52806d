package coll

import (
	"log/slog"

	"github.com/weft/weft/internal/redact"
)

// MarshalText returns what Encode does, secret included, for JSON and other formats.
// Within a record of package slog it returns what String does.
func (id ID) MarshalText() ([]byte, error) { return redact.Marshal(id), nil }

// UnmarshalText reads what MarshalText wrote.
func (id *ID) UnmarshalText(text []byte) error { return redact.Unmarshal(id, text, ParseID) }

// MarshalBinary is MarshalText, for package gob.
func (id ID) MarshalBinary() ([]byte, error) { return id.MarshalText() }

// UnmarshalBinary reads what MarshalBinary wrote.
func (id *ID) UnmarshalBinary(data []byte) error { return id.UnmarshalText(data) }

// LogValue hides the secret from every handler of package slog.
func (id ID) LogValue() slog.Value { return slog.StringValue(id.String()) }
