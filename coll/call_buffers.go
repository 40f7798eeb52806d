package coll

import (
	"fmt"
	"slices"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// all yields the list, or else whole.
func (b *blocks) all(yield func(ucm.Buffer) bool) {
	if b.list == nil {
		yield(b.whole)
	}
	for _, one := range b.list {
		if !yield(one) {
			return
		}
	}
}

// buffers yields those of send and recv, and that of a factor on a GPU.
func (k *call) buffers(yield func(ucm.Buffer) bool) {
	for _, side := range [...]*blocks{&k.send, &k.recv} {
		for b := range side.all {
			if !yield(b) {
				return
			}
		}
	}
	if f := k.deviceFactor(); f.Len() > 0 {
		yield(f)
	}
}

// firstBuffer returns the first that is not empty, if there is one.
func (k *call) firstBuffer() ucm.Buffer {
	for b := range k.buffers {
		if b.Len() > 0 {
			return b
		}
	}
	return none
}

func (k *call) touchesGPU() bool {
	for b := range k.buffers {
		if b.Type() == memtype.CUDA {
			return true
		}
	}
	return false
}

// oddBuffer tells of one that is neither empty, nor one piece of these types.
func (k *call) oddBuffer(types ...memtype.Type) error {
	for b := range k.buffers {
		if b.Len() > 0 && (!b.Contiguous() || !slices.Contains(types, b.Type())) {
			return fmt.Errorf("a buffer is %s memory", b.Class())
		}
	}
	return nil
}
