# Prometheus rules for skerry's own metrics. The groups also fit in the spec of a PrometheusRule.
groups:
  - name: skerry
    rules:
      - alert: SkerryProblem
        expr: skerry_problems > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has the problem {{ $labels.code }}"
          description: Run `skerry doctor` on that node.
      - alert: SkerryPeerUnreachable
        expr: skerry_overlay_peer_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Pods on {{ $labels.instance }} cannot reach those on {{ $labels.peer }}"
      - alert: SkerryReturnPathDown
        expr: skerry_servicelb_return_path_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Backends on {{ $labels.peer }} do not see the addresses of clients that call {{ $labels.instance }}"
      - alert: SkerryTunnelDown
        expr: skerry_tunnel_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no tunnel to {{ $labels.server }}, so logs and exec fail there"
      - alert: SkerryServiceWithoutBackend
        expr: max by (service, port, protocol) (skerry_servicelb_endpoints) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No node has a backend for port {{ $labels.port }} of the Service {{ $labels.service }}"
      - alert: SkerryPortHeld
        expr: skerry_servicelb_ports_held > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Something else has a Service's port on {{ $labels.instance }}"
          description: "`skerry status` on that node says what."
      - alert: SkerryCertificateExpiring
        expr: skerry_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "The certificate {{ $labels.file }} on {{ $labels.instance }} ends within a week"
