version: "2"

run:
  timeout: 30m

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]

linters:
  default: standard
  # scripts/lint runs go vet itself.
  disable: [govet]
  enable: [depguard, funlen, nilerr, revive]
  exclusions:
    rules:
      # An error may be discarded on a line that ends with the reason.
      - linters: [errcheck, nilerr]
        source: '\s// \S'
  settings:
    errcheck:
      check-blank: true
      # Printing, and letting go of a socket or a reader. Files are not here: their Close can report a lost write.
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        - (io.ReadCloser).Close
        - (net.Listener).Close
        - (*net.TCPListener).Close
        - (*net.UnixListener).Close
        - (*net/http.Server).Close
        - (net.Conn).Close
        - (net.Conn).SetDeadline
        - (net.Conn).SetReadDeadline
        - (net.Conn).SetWriteDeadline
        - (net.PacketConn).Close
        - (net.PacketConn).SetDeadline
        - (net.PacketConn).SetReadDeadline
        - (net.PacketConn).SetWriteDeadline
        # Its first result is the error that it was given.
        - skerry/pkg/health.As
        # What TCPConn, UDPConn, UnixConn and IPConn embed.
        - (*net.conn).Close
        - (*net.conn).SetDeadline
        - (*net.conn).SetReadDeadline
        - (*net.conn).SetWriteDeadline
    funlen:
      lines: 80
      statements: -1
    revive:
      rules:
        - name: package-comments
        - name: error-return
        - name: indent-error-flow
        - name: receiver-naming
        - name: file-length-limit
          arguments: [{max: 500}]
    # A layer imports only itself and those below: docs/architecture.md has the table. A package that is not
    # named here is in layer 2.
    depguard:
      rules:
        upstream-stays-in-one-package:
          files: ["$all", "!**/pkg/upstream/**"]
          deny:
            - {pkg: k8s.io/kubernetes/, desc: "it takes minutes to compile: go through pkg/upstream"}
            - {pkg: github.com/containerd/containerd/, desc: go through pkg/upstream}
            - {pkg: helm.sh/, desc: go through pkg/upstream/helm}
            - {pkg: sigs.k8s.io/metrics-server/, desc: go through pkg/upstream}
            - {pkg: go.etcd.io/, desc: go through pkg/upstream}
            - {pkg: github.com/k3s-io/kine/, desc: go through pkg/upstream}
        gobgp-stays-in-its-program:
          files: ["$all", "!**/cmd/skerry-bgp/**"]
          deny:
            - {pkg: github.com/osrg/gobgp/, desc: "every node would map it: only cmd/skerry-bgp may"}
        only-main-imports-cli:
          files: ["$all", "!**/cmd/skerry/**", "!**/pkg/cli/**"]
          deny:
            - {pkg: skerry/pkg/cli, desc: only cmd/skerry may}
        agent-is-below-server:
          files:
            - "**/pkg/agent/**"
          deny:
            - {pkg: skerry/pkg/server, desc: pass in what the node needs}
        below-layer-5:
          files: ["$all", "!**/cmd/skerry/**", "!**/pkg/cli/**", "!**/pkg/server/**", "!**/pkg/agent/**", "!**/tests/bench/cluster/**"]
          deny:
            - {pkg: skerry/pkg/server, desc: it is in a higher layer}
            - {pkg: skerry/pkg/agent, desc: it is in a higher layer}
        only-layers-5-and-6-use-upstream:
          files: ["$all", "!**/cmd/skerry/**", "!**/pkg/cli/**", "!**/pkg/server/**", "!**/pkg/agent/**", "!**/pkg/upstream/**"]
          deny:
            - {pkg: skerry/pkg/upstream, desc: "only cli, server and agent may"}
        below-layer-4:
          files:
            - "**/pkg/**"
            - "!**/pkg/cli/**"
            - "!**/pkg/server/**"
            - "!**/pkg/agent/**"
            - "!**/pkg/diag/**"
            - "!**/pkg/install/**"
            - "!**/pkg/upgrade/**"
          deny:
            - {pkg: skerry/pkg/upgrade, desc: it is in a higher layer}
            - {pkg: skerry/pkg/diag, desc: it is in a higher layer}
            - {pkg: skerry/pkg/install, desc: it is in a higher layer}
        below-layer-3:
          files:
            - "**/pkg/**"
            - "!**/pkg/cli/**"
            - "!**/pkg/server/**"
            - "!**/pkg/agent/**"
            - "!**/pkg/diag/**"
            - "!**/pkg/install/**"
            - "!**/pkg/nodeapi/**"
          deny:
            - {pkg: skerry/pkg/nodeapi, desc: it is in a higher layer}
        layer-1:
          list-mode: lax
          files:
            - "**/pkg/config/**"
            - "**/pkg/nodemeta/**"
            - "**/pkg/network/host/**"
            - "**/pkg/network/ipfamily/**"
            - "**/pkg/network/iptables/**"
            - "**/pkg/network/plan/**"
          allow:
            - skerry/pkg/apicache
            - skerry/pkg/atomicfile
            - skerry/pkg/datadir
            - skerry/pkg/health
            - skerry/pkg/ignored
            - skerry/pkg/latest
            - skerry/pkg/lifecycle
            - skerry/pkg/logging
            - skerry/pkg/memory
            - skerry/pkg/payload
            - skerry/pkg/reconcile
            - skerry/pkg/socket
            - skerry/pkg/version
            - skerry/pkg/config
            - skerry/pkg/nodemeta
            - skerry/pkg/network/host
            - skerry/pkg/network/ipfamily
            - skerry/pkg/network/iptables
            - skerry/pkg/network/plan
          deny:
            - {pkg: skerry/pkg, desc: it is in a higher layer}
        layer-0:
          list-mode: lax
          files:
            - "**/pkg/apicache/**"
            - "**/pkg/atomicfile/**"
            - "**/pkg/datadir/**"
            - "**/pkg/health/**"
            - "**/pkg/ignored/**"
            - "**/pkg/latest/**"
            - "**/pkg/lifecycle/**"
            - "**/pkg/logging/**"
            - "**/pkg/memory/**"
            - "**/pkg/payload/**"
            - "**/pkg/reconcile/**"
            - "**/pkg/socket/**"
            - "**/pkg/version/**"
          allow:
            - skerry/pkg/apicache
            - skerry/pkg/atomicfile
            - skerry/pkg/datadir
            - skerry/pkg/health
            - skerry/pkg/ignored
            - skerry/pkg/latest
            - skerry/pkg/lifecycle
            - skerry/pkg/logging
            - skerry/pkg/memory
            - skerry/pkg/payload
            - skerry/pkg/reconcile
            - skerry/pkg/socket
            - skerry/pkg/version
          deny:
            - {pkg: skerry/pkg, desc: it is in a higher layer}
        the-product-does-not-import-tests:
          files: ["$all", "!$test", "!**/tests/**"]
          deny:
            - {pkg: skerry/tests, desc: only tests may}
