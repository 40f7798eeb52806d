//go:build cgo

package cuda

import (
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/driver/cuda"
)

func init() { accel.Register(accel.CUDA, cuda.Load) }
