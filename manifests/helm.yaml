{{- define "tuning" }}
                valuesContent: {type: string, description: "Values, as YAML text."}
                values: {type: object, x-kubernetes-preserve-unknown-fields: true, description: Values that beat valuesContent.}
                valuesSecrets:
                  type: array
                  description: Keys of Secrets in this namespace that hold values as YAML. They beat values.
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, description: The Secret's name.}
                      keys: {type: array, items: {type: string}, description: The keys to read. An item without any has no effect.}
                      ignoreUpdates:
                        type: boolean
                        description: A change to the Secret upgrades nothing. It may be missing as long as the release has no values from it.
                failurePolicy: {type: string, enum: [retry, abort, reinstall], description: "What follows a failed release; retry unless set."}
                serverSide: {x-kubernetes-preserve-unknown-fields: true, description: "Whether Helm uses server-side apply: true, false or auto; auto unless set."}
                forceConflicts: {type: boolean, description: An upgrade wins over others' changes to its fields; true unless set.}
{{- end -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: helmcharts.helm.cattle.io
spec:
  group: helm.cattle.io
  scope: Namespaced
  names: {kind: HelmChart, plural: helmcharts, singular: helmchart, shortNames: [hc]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Chart, type: string, jsonPath: .spec.chart}
        - {name: Version, type: string, jsonPath: .spec.version}
        - {name: Revision, type: integer, jsonPath: .status.revision}
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: A Helm release. It is installed with full rights, so whoever may write one is in effect cluster-admin.
          properties:
            spec:
              type: object
              description: The chart, its values, and how it is installed.
              properties:
                chart: {type: string, description: "A name in repo, or the https:// or oci:// address of a chart."}
                version: {type: string, description: A version or a range; the newest unless set.}
                repo: {type: string, description: The address of a chart repository.}
                chartContent: {type: string, description: A chart's archive in base64. It beats chart.}
                repoCA: {type: string, description: "Certificate authorities to trust besides the host's, as PEM."}
                repoCAConfigMap: {type: object, properties: {name: {type: string}}, description: A ConfigMap with more of them.}
                authSecret: {type: object, properties: {name: {type: string}}, description: A Secret with username and password.}
                authPassCredentials: {type: boolean, description: Send authSecret to other hosts than the named one too.}
                dockerRegistrySecret: {type: object, properties: {name: {type: string}}, description: "A Secret with .dockerconfigjson, for a registry."}
                insecureSkipTLSVerify: {type: boolean, description: Trust any certificate.}
                plainHTTP: {type: boolean, description: Reach the registry without TLS.}
                {{- template "tuning" }}
                set:
                  type: object
                  description: Single values by their paths. They beat all others.
                  additionalProperties: {x-kubernetes-preserve-unknown-fields: true}
                targetNamespace:
                  type: string
                  description: Where the release goes; this namespace unless set. A release cannot move.
                  maxLength: 63
                  pattern: '^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$'
                createNamespace: {type: boolean, description: Make targetNamespace if it is missing.}
                timeout: {type: string, description: "How long Helm waits for a hook; 5m unless set."}
                takeOwnership: {type: boolean, description: Take up objects that exist and are not the release's.}
                driver:
                  type: string
                  description: Where Helm keeps the release's record. It cannot be changed.
                  enum: [secret, configmap]
                  default: secret
                  x-kubernetes-validations: [{rule: self == oldSelf, message: a release cannot change its driver}]
                backOffLimit: {type: integer, format: int32, minimum: 0, description: How often a failed release is tried again; 1000 unless set.}
                helmVersion: {type: string, description: No effect.}
                bootstrap: {type: boolean, description: No effect; no chart needs a pod network to be installed.}
                jobImage: {type: string, description: No effect; there is no Job.}
                podSecurityContext: {type: object, x-kubernetes-preserve-unknown-fields: true, description: No effect; there is no Job.}
                securityContext: {type: object, x-kubernetes-preserve-unknown-fields: true, description: No effect; there is no Job.}
            status:
              type: object
              description: What became of the release. Fields that are not listed are skerry's own records.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                conditions:
                  type: array
                  description: Ready and Failed, each with a reason and a message.
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                namespace: {type: string, description: Where the release is.}
                revision: {type: integer, description: The release's revision.}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: helmchartconfigs.helm.cattle.io
spec:
  group: helm.cattle.io
  scope: Namespaced
  names: {kind: HelmChartConfig, plural: helmchartconfigs, singular: helmchartconfig, shortNames: [hcc]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: Overrides for the HelmChart of the same name and namespace.
          properties:
            spec:
              type: object
              description: What overrides the HelmChart's own fields.
              properties:
                {{- template "tuning" }}
