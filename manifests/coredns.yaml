apiVersion: v1
kind: ServiceAccount
metadata:
  name: coredns
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:coredns
rules:
  - apiGroups: [""]
    resources: [services, pods, namespaces]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: system:coredns
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:coredns"}
subjects:
  - {kind: ServiceAccount, name: coredns, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: coredns
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [coredns-last-good]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: coredns
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: coredns}
subjects:
  - {kind: ServiceAccount, name: coredns, namespace: kube-system}
---
# CoreDNS keeps here what it last loaded.
apiVersion: v1
kind: ConfigMap
metadata:
  name: coredns-last-good
  namespace: kube-system
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: coredns
  namespace: kube-system
data:
  # The node keeps a forward line for its own resolvers in /etc/coredns-host, and reload follows it. It comes last,
  # since the first forward that matches wins.
  Corefile: |
    .:53 {
        errors
        health {
            lameduck 3s
        }
        ready
        reload 4s 2s
        prometheus :9153
        cache 30 {
            disable denial {{ .Domain }}
        }
        loadbalance
        kubernetes {{ .Domain }} in-addr.arpa ip6.arpa {
            pods insecure
            fallthrough in-addr.arpa ip6.arpa
        }
        import /etc/coredns/custom/*.override
        import /etc/coredns-host/*.forward
    }
    import /etc/coredns/custom/*.server
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coredns
  namespace: kube-system
  labels:
    k8s-app: kube-dns
spec:
  selector:
    matchLabels:
      k8s-app: kube-dns
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        k8s-app: kube-dns
      annotations:
        # The image keeps its name, so this is what rolls out a new one.
        skerry.io/image-version: "{{ .CoreDNSVersion }}"
    spec:
      serviceAccountName: coredns
      priorityClassName: system-cluster-critical
      dnsPolicy: Default
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              k8s-app: kube-dns
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
        # containerd 1 does not open the low ports by itself.
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}]
      containers:
        - name: coredns
          image: skerry.local/coredns:builtin
          imagePullPolicy: Never
          args: [-conf, /etc/coredns/Corefile]
          ports:
            - {name: dns, containerPort: 53, protocol: UDP}
            - {name: dns-tcp, containerPort: 53, protocol: TCP}
            - {name: metrics, containerPort: 9153, protocol: TCP}
          resources:
            requests: {cpu: 100m, memory: 20Mi}
            limits: {memory: 170Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          livenessProbe:
            httpGet: {path: /health, port: 8080}
            initialDelaySeconds: 60
            timeoutSeconds: 5
            failureThreshold: 5
          # It asks often only until the first answer. A restart after more than ten minutes has no backoff.
          startupProbe:
            httpGet: {path: /ready, port: 8181}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 660
          readinessProbe:
            httpGet: {path: /ready, port: 8181}
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/coredns, readOnly: true}
            - {name: host, mountPath: /etc/coredns-host, readOnly: true}
            # Where k3s has it: users' blocks name their zone files by this path.
            - {name: custom, mountPath: /etc/coredns/custom, readOnly: true}
            - {name: last-good, mountPath: /etc/coredns-last-good, readOnly: true}
      volumes:
        - name: config
          configMap: {name: coredns}
        - name: host
          hostPath: {path: /run/skerry/dns, type: Directory}
        - name: custom
          configMap: {name: coredns-custom, optional: true}
        - name: last-good
          configMap: {name: coredns-last-good, optional: true}
---
apiVersion: v1
kind: Service
metadata:
  name: kube-dns
  namespace: kube-system
  labels:
    k8s-app: kube-dns
    kubernetes.io/cluster-service: "true"
    kubernetes.io/name: CoreDNS
spec:
  selector:
    k8s-app: kube-dns
  trafficDistribution: PreferSameZone
  ipFamilyPolicy: {{ if gt (len .DNS) 1 }}RequireDualStack{{ else }}SingleStack{{ end }}
  clusterIP: "{{ index .DNS 0 }}"
  clusterIPs:
  {{- range .DNS }}
    - "{{ . }}"
  {{- end }}
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53, protocol: TCP}
    - {name: metrics, port: 9153, protocol: TCP}
