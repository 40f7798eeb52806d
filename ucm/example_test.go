package ucm_test

import (
	"fmt"
	"log"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// With a GPU plugin linked, memtype.CUDA or memtype.ROCm may take the place of Host.
func ExampleAlloc() {
	memory, err := ucm.Alloc(memtype.Host, 1<<20)
	if err != nil {
		log.Fatal(err)
	}
	if err := ucm.Copy(memory.Buffer().Sub(4096, 4), ucm.Bytes([]byte("weft"))); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s in %s memory\n", memory.Bytes()[4096:4100], memory.Buffer().Class())
	if err := memory.Free(); err != nil {
		log.Fatal(err)
	}
	// Output: weft in shared host memory
}

// A program with a GPU passes an address from cudaMalloc, and links plugin/cuda.
func ExamplePointer() {
	memory, err := ucm.Alloc(memtype.Host, 4096)
	if err != nil {
		log.Fatal(err)
	}
	buffer, err := ucm.Pointer(memory.Pointer(), 16).Resolve() // every transfer does this itself
	fmt.Println(buffer.Type(), buffer.Len(), err, memory.Free())
	// Output: host 16 <nil> <nil>
}

// A header and a body travel as one message, with no copy to join them.
func ExampleVector() {
	message := ucm.Vector(ucm.Bytes([]byte("head:")), ucm.Bytes([]byte("body")))
	joined := make([]byte, message.Len())
	if err := ucm.Copy(ucm.Bytes(joined), message); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", joined)
	// Output: head:body
}

// The middle column of a matrix is a block of 4 bytes in each row of 12.
func ExampleStrided() {
	matrix := []int32{
		1, 2, 3,
		4, 5, 6,
	}
	column := make([]int32, 2)
	if err := ucm.Copy(ucm.Slice(column), ucm.Strided(ucm.Slice(matrix[1:]), 4, 12, 2)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(column)
	// Output: [2 5]
}

func ExampleSubscribe() {
	cancel := ucm.Subscribe(func(e ucm.Event) { fmt.Println(e.Kind, e.Len, "bytes of", e.Type, "memory") })
	defer cancel()

	memory, err := ucm.Alloc(memtype.Host, 4096)
	if err == nil {
		err = memory.Free()
	}
	if err != nil {
		fmt.Println(err)
	}
	// Output:
	// allocated 4096 bytes of host memory
	// released 4096 bytes of host memory
}
