//go:build cgo

// Command cudadouble builds the CUDA driver's double in an empty directory, and prints
// its path. Tests would each build their own, which takes an emulated machine too long.
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/weft/weft/internal/testutil/cudatest"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: cudadouble DIRECTORY")
	}
	library, err := cudatest.Build(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(library)
}
