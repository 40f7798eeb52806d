// Package gdrcopy registers the transport gdrcopy, in which the CPU copies to and
// from CUDA memory that libgdrapi has mapped. Package plugin/cuda links it.
package gdrcopy

import (
	"time"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/driver/gdr"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
	"github.com/weft/weft/uct/internal/barcopy"
	"github.com/weft/weft/uct/internal/gpudma"
	"github.com/weft/weft/uct/internal/regcache"
)

var spec = barcopy.Spec{
	Device: memtype.CUDA,
	// GDRCopy's own figures for a V100. A write ends with a read of one byte.
	Access: uct.Cost{Overhead: 1100 * time.Nanosecond, Bandwidth: 10e9},
	Load:   uct.Cost{Overhead: 1800 * time.Nanosecond, Bandwidth: 0.57e9},
}

func init() {
	uct.Register(uct.Transport{Name: "gdrcopy", Summary: "small copies to and from CUDA memory by the CPU", Open: open, Predict: spec.Predict})
}

func open(config uct.Config) (uct.Iface, error) {
	if _, err := accel.Open(accel.CUDA); err != nil {
		return nil, err
	}
	values, err := settings.Load(config.Settings)
	if err != nil {
		return nil, err
	}
	driver, err := gdr.Open(values.GDRCopyLibrary)
	if err != nil {
		return nil, err
	}
	return spec.Open(config, regcache.Limits{Entries: values.CacheEntries, Bytes: values.CacheBytes}, barcopy.Mapper{
		Map: func(a regcache.Allocation) (accel.BARMapping, error) {
			if err := gpudma.Prepare(a.Type, a.Base); err != nil {
				return nil, err
			}
			return driver.Map(a.Base, a.Size)
		},
		Close: driver.Close,
	}), nil
}
