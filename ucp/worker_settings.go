package ucp

import (
	"log/slog"
	"time"
)

// Logger returns where the worker logs, so that a layer above it can log there too.
func (w *Worker) Logger() *slog.Logger { return w.log }

// Spin returns how long the worker's waiting calls poll before they sleep.
func (w *Worker) Spin() time.Duration { return w.settings.Spin }
