version: "2"

run:
  timeout: 10m

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exptostd
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - makezero
    - mirror
    - misspell
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - sloglint
    - testifylint
    - unconvert
    - usetesting
    - wastedassign

  settings:
    # The layer rule: imports point down only. Each rule lists what one layer may not import.
    depguard:
      rules:
        internal:
          files: ["${base-path}/internal/**", "!**/internal/wireup/**", "!**/internal/ucphook/**", "!**/internal/gpustream/**", "!**/internal/testutil/**", "!$test"]
          deny:
            - &no-ucs { pkg: github.com/weft/weft/ucs, desc: imports point down only }
            - &no-ucm { pkg: github.com/weft/weft/ucm, desc: imports point down only }
            - &no-uct { pkg: github.com/weft/weft/uct, desc: imports point down only }
            - &no-wireup { pkg: github.com/weft/weft/internal/wireup, desc: imports point down only }
            - &no-ucp { pkg: github.com/weft/weft/ucp, desc: imports point down only }
            - &no-coll { pkg: github.com/weft/weft/coll, desc: imports point down only }
            - &no-metrics { pkg: github.com/weft/weft/metrics, desc: imports point down only }
            - &no-debug { pkg: github.com/weft/weft/debug, desc: imports point down only }
            - &no-plugin { pkg: github.com/weft/weft/plugin, desc: only programs choose the plugins }
        ucs:
          files: ["${base-path}/ucs/**", "!$test"]
          deny: [*no-ucm, *no-uct, *no-wireup, *no-ucp, *no-coll, *no-metrics, *no-debug, *no-plugin]
        ucm:
          files: ["${base-path}/ucm/**", "${base-path}/internal/gpustream/**", "!$test"]
          deny: [*no-uct, *no-wireup, *no-ucp, *no-coll, *no-metrics, *no-debug, *no-plugin]
        uct:
          files: ["${base-path}/uct/**", "${base-path}/internal/wireup/**", "!$test"]
          deny: [*no-ucp, *no-coll, *no-metrics, *no-debug, *no-plugin]
        transports:
          files: ["${base-path}/uct/**", "${base-path}/internal/wireup/**", "!$test"]
          list-mode: lax
          allow: [github.com/weft/weft/uct/internal/]
          deny:
            - { pkg: github.com/weft/weft/uct/, desc: transports share code only through uct and uct/internal }
        ucp:
          files: ["${base-path}/ucp/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/uct/self$
            - github.com/weft/weft/uct/shm$
            - github.com/weft/weft/uct/cma$
            - github.com/weft/weft/uct/tcp$
          deny:
            - { pkg: github.com/weft/weft/uct/, desc: ucp links only the pure Go transports }
            - *no-coll
            - *no-metrics
            - *no-debug
            - *no-plugin
        coll:
          files: ["${base-path}/coll/**", "!$test"]
          deny:
            - { pkg: github.com/weft/weft/uct, desc: coll reaches peers only through ucp }
            - { pkg: github.com/weft/weft/internal/wireup, desc: coll reaches peers only through ucp }
            - *no-metrics
            - *no-debug
            - *no-plugin
        # Each package of coll may import only the packages of coll that its rule allows.
        coll-op:
          files: ["${base-path}/coll/internal/op/*.go", "${base-path}/coll/internal/tags/*.go", "${base-path}/coll/internal/vote/*.go", "!$test"]
          list-mode: lax
          deny: [{ pkg: github.com/weft/weft/coll, desc: imports point down only }]
        coll-fault:
          files: ["${base-path}/coll/internal/fault/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/coll/internal/tags
            - github.com/weft/weft/coll/internal/vote
          deny: [{ pkg: github.com/weft/weft/coll, desc: imports point down only }]
        coll-bootstrap:
          files: ["${base-path}/coll/internal/bootstrap/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/coll/internal/fault
            - github.com/weft/weft/coll/internal/tags
          deny: [{ pkg: github.com/weft/weft/coll, desc: imports point down only }]
        coll-shm:
          files: ["${base-path}/coll/internal/shm/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/coll/internal/fault
          deny: [{ pkg: github.com/weft/weft/coll, desc: imports point down only }]
        coll-step:
          files: ["${base-path}/coll/internal/step/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/coll/internal/fault
            - github.com/weft/weft/coll/internal/op
            - github.com/weft/weft/coll/internal/shm
            - github.com/weft/weft/coll/internal/tags
          deny: [{ pkg: github.com/weft/weft/coll, desc: imports point down only }]
        coll-host:
          files: ["${base-path}/coll/internal/host/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/coll/internal/fault
            - github.com/weft/weft/coll/internal/op
            - github.com/weft/weft/coll/internal/shm
            - github.com/weft/weft/coll/internal/step
          deny: [{ pkg: github.com/weft/weft/coll, desc: imports point down only }]
        coll-gpu:
          files: ["${base-path}/coll/internal/gpu/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/coll/internal/fault
            - github.com/weft/weft/coll/internal/op
            - github.com/weft/weft/coll/internal/shm
          deny: [{ pkg: github.com/weft/weft/coll, desc: imports point down only }]
        coll-gpu-backends:
          files: ["${base-path}/coll/internal/gpu/shared/*.go", "${base-path}/coll/internal/gpu/staged/*.go", "${base-path}/coll/internal/gpu/multihost/*.go", "${base-path}/coll/internal/gpu/peer/*.go", "${base-path}/coll/internal/gpu/proxy/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/coll/internal/gpu/staged$
            - github.com/weft/weft/coll/internal/fault
            - github.com/weft/weft/coll/internal/gpu$
            - github.com/weft/weft/coll/internal/host
            - github.com/weft/weft/coll/internal/op
            - github.com/weft/weft/coll/internal/shm
            - github.com/weft/weft/coll/internal/step
            - github.com/weft/weft/coll/internal/tags
          deny: [{ pkg: github.com/weft/weft/coll, desc: imports point down only }]
        coll-p2p:
          files: ["${base-path}/coll/internal/p2p/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/coll/internal/fault
            - github.com/weft/weft/coll/internal/gpu
            - github.com/weft/weft/coll/internal/op
            - github.com/weft/weft/coll/internal/tags
          deny: [{ pkg: github.com/weft/weft/coll, desc: imports point down only }]
        ucp-proto:
          files: ["${base-path}/ucp/internal/proto/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/weft/weft/uct/, desc: selection names no transport }
            - { pkg: github.com/weft/weft/internal/wireup, desc: selection needs no connection }
        ucp-memcopy:
          files: ["${base-path}/ucp/internal/memcopy/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/weft/weft/ucp/internal/proto]
          deny: [{ pkg: github.com/weft/weft/ucp, desc: imports point down only }]
        ucp-frame:
          files: ["${base-path}/ucp/internal/frame/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/ucp/internal/claim
            - github.com/weft/weft/ucp/internal/proto
          deny: [{ pkg: github.com/weft/weft/ucp, desc: imports point down only }]
        ucp-rma:
          files: ["${base-path}/ucp/internal/rma/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/ucp/internal/frame
          deny: [{ pkg: github.com/weft/weft/ucp, desc: imports point down only }]
        ucp-parts:
          files: ["${base-path}/ucp/internal/**", "!**/ucp/internal/frame/*.go", "!**/ucp/internal/memcopy/*.go", "!**/ucp/internal/rma/*.go", "!$test"]
          list-mode: lax
          deny: [{ pkg: github.com/weft/weft/ucp, desc: the parts of ucp are independent of it and of each other }]
        cpu:
          files: ["${base-path}/internal/cpu/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/internal/cpu/
            - github.com/weft/weft/internal/shmem
          deny: [{ pkg: "github.com/weft/weft/", desc: CPU primitives import only each other and shmem }]
        pool:
          files: ["${base-path}/internal/pool/**", "!$test"]
          list-mode: lax
          deny: [{ pkg: "github.com/weft/weft/", desc: pools import nothing of Weft }]
        diag:
          files: ["${base-path}/internal/diag/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/internal/diag/
          deny: [{ pkg: "github.com/weft/weft/", desc: diagnostics import only each other }]
        metrics:
          files: ["${base-path}/metrics/**", "${base-path}/debug/**", "!$test"]
          deny: [*no-metrics, *no-plugin]
        library:
          files: ["!${base-path}/cmd/**", "!${base-path}/bench/**", "!${base-path}/examples/**", "!$test"]
          deny:
            - { pkg: github.com/weft/weft/cmd, desc: imports point down only }
            - { pkg: github.com/spf13, desc: only programs have a command line }
        prometheus:
          files: ["!${base-path}/metrics/**", "!${base-path}/cmd/**", "!${base-path}/examples/**", "!$test"]
          deny:
            - { pkg: github.com/prometheus, desc: metrics is the one library package that imports Prometheus }
        rpc:
          files: ["${base-path}/rpc/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/internal/diag/rpcstats$
            - github.com/weft/weft/rpc
            - github.com/weft/weft/ucm$
            - github.com/weft/weft/ucp$
          deny: [{ pkg: "github.com/weft/weft/", desc: rpc is built on the public API of ucp }]
        below-rpc:
          files: ["!${base-path}/rpc/**", "!${base-path}/cmd/**", "!${base-path}/bench/**", "!${base-path}/examples/**", "!${base-path}/test/**", "!$test"]
          deny: [{ pkg: github.com/weft/weft/rpc, desc: imports point down only }]
        grpc:
          files: ["!${base-path}/rpc/grpcweft/**", "!${base-path}/bench/**", "!${base-path}/examples/**", "!$test"]
          deny:
            - { pkg: google.golang.org/grpc, desc: rpc/grpcweft is the one library package that imports gRPC }
            - { pkg: google.golang.org/protobuf, desc: rpc/grpcweft is the one library package that imports gRPC }
        test-support:
          files: ["!${base-path}/test/**", "!**/internal/testutil/**", "!**/uct/ucttest/**", "!$test"]
          deny:
            - { pkg: github.com/stretchr/testify, desc: for tests only }
            - { pkg: go.uber.org/goleak, desc: for tests only }
            - { pkg: pgregory.net/rapid, desc: for tests only }
            - { pkg: github.com/weft/weft/internal/testutil, desc: for tests only }
            - { pkg: github.com/weft/weft/uct/ucttest, desc: for tests only }

    gocritic:
      disabled-checks:
        - dupSubExpr # fires on the code that cgo generates
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allow-types-before: "*testing.T,*testing.B,testing.TB" }]
        - name: dot-imports
        - name: error-return
        - name: error-strings
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
    testifylint:
      disable:
        - float-compare # results are meant to be equal bit for bit
        - require-error # a test may go on after one wrong error

  exclusions:
    presets: [std-error-handling]
    rules:
      - path: (^|/)internal/
        linters: [revive]
        text: "^exported: " # nothing there is API

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
