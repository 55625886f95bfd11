# What every node may read, to build its network and keep its volumes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skerry:node-reader
rules:
  - apiGroups: [""]
    resources: [nodes, services, namespaces, persistentvolumes]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skerry:node-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "skerry:node-reader"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "skerry:nodes"}
---
# What skerry's controllers on a server may do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skerry:controller
rules:
  - apiGroups: [""]
    resources: [nodes, services]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [""]
    resources: [nodes/status, services/status]
    verbs: [update, patch]
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skerry:controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "skerry:controller"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "skerry:controller"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: skerry:node-passwords
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: skerry:node-passwords
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "skerry:node-passwords"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "skerry:controller"}
---
# The directory of pods that NetworkPolicy needs. Despite its name, the namespace is open to nobody else.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: skerry:directory-reader
  namespace: kube-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: skerry:directory-reader
  namespace: kube-public
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "skerry:directory-reader"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "skerry:nodes"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: skerry:directory-writer
  namespace: kube-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: skerry:directory-writer
  namespace: kube-public
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "skerry:directory-writer"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "skerry:controller"}
---
# The page, and `skerry status`, `doctor` and `trace` for the whole cluster. It is bound to nobody, and no other role takes it in.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skerry:viewer
rules:
  - nonResourceURLs: [/skerry, /skerry/*]
    verbs: [get]
---
# The apiserver's identity towards kubelets, for logs, exec and port-forward.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skerry:apiserver
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kubelet-api-admin"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:apiserver"}
---
# NodeRestriction lets a node write its own pod range and addresses, and so draw another's traffic.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-claims.skerry.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [nodes, nodes/status]
  matchConditions:
    - name: written-by-a-node
      expression: "'system:nodes' in request.userInfo.groups"
  variables:
    - name: labels
      expression: "object.metadata.?labels.orValue({})"
    - name: labelsBefore
      expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"
    - name: steering
      expression: "'^([a-z]+[.])?(skerry[.]io|svccontroller[.]k3s[.]cattle[.]io)/'"
  validations:
    - expression: >-
        variables.labels.all(k, !k.matches(variables.steering) ||
          k in variables.labelsBefore && variables.labelsBefore[k] == variables.labels[k]) &&
        variables.labelsBefore.all(k, k in variables.labels || !k.matches(variables.steering))
      message: only a server writes the labels that steer other nodes; set node-label
    - expression: "object.spec.?podCIDRs.orValue([]) == (oldObject == null ? [] : oldObject.spec.?podCIDRs.orValue([]))"
      message: only a server assigns a node's pod range
    - expression: >-
        oldObject == null || !has(oldObject.status.addresses) ||
        object.status.?addresses.orValue([]) == oldObject.status.addresses
      message: only a server changes a node's addresses
    - expression: >-
        object.metadata.?annotations[?'skerry.io/accepted'].orValue('') in
        (oldObject == null ? ['', '{}'] : [oldObject.metadata.?annotations[?'skerry.io/accepted'].orValue('')])
      message: only a server accepts what a node claims
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: node-claims.skerry.io
spec:
  policyName: node-claims.skerry.io
  validationActions: [Deny]
{{- if .APIAddrs}}
---
# kube-proxy would take the address from the API on every node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: api-address.skerry.io
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [services, services/status]
  variables:
    - name: api
      expression: "[{{range .APIAddrs}}ip('{{.}}'), {{end}}]"
    - name: before
      expression: >-
        oldObject == null ? [] :
        oldObject.spec.?externalIPs.orValue([]) + oldObject.status.?loadBalancer.?ingress.orValue([]).map(i, i.?ip.orValue(''))
  validations:
    - expression: >-
        !(object.spec.?externalIPs.orValue([]) + object.?status.?loadBalancer.?ingress.orValue([]).map(i, i.?ip.orValue('')))
          .exists(a, isIP(a) && ip(a) in variables.api && !(a in variables.before))
      message: "a Service cannot have the cluster's api-address: choose another address"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: api-address.skerry.io
spec:
  policyName: api-address.skerry.io
  validationActions: [Deny]
{{- end}}
