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
    # Imports point one way: cli, then server and agent, then the rest, then config, plan and health.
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
        only-main-imports-cli:
          files: ["$all", "!**/cmd/skerry/**", "!**/pkg/cli/**"]
          deny:
            - {pkg: skerry/pkg/cli, desc: only cmd/skerry may}
        only-wiring-imports-wiring:
          files: ["$all", "!**/pkg/cli/**", "!**/pkg/server/**", "!**/pkg/agent/**", "!**/pkg/upstream/**"]
          deny:
            - {pkg: skerry/pkg/upstream, desc: "only cli, server and agent may"}
            - {pkg: skerry/pkg/server, desc: "only cli, server and agent may"}
            - {pkg: skerry/pkg/agent, desc: "only cli, server and agent may"}
        the-foundation-imports-only-itself:
          list-mode: lax
          files: ["**/pkg/config/**", "**/pkg/health/**", "**/pkg/network/plan/**"]
          allow: [skerry/pkg/config, skerry/pkg/health, skerry/pkg/network/host, skerry/pkg/network/plan, skerry/pkg/version]
          deny:
            - {pkg: skerry/pkg, desc: "config, plan and health are below everything else"}
        the-product-does-not-import-tests:
          files: ["$all", "!$test", "!**/tests/**"]
          deny:
            - {pkg: skerry/tests, desc: only tests may}
