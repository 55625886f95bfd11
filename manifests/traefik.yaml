# The chart's major version is k3s's, so that a HelmChartConfig written for k3s fits.
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata:
  name: traefik
  namespace: kube-system
spec:
  repo: https://traefik.github.io/charts
  chart: traefik
  version: 40.3.0
  values:
    global: {checkNewVersion: false}
    {{- with .SystemRegistry }}
    image: {registry: "{{ . }}", repository: library/traefik}
    {{- end }}
    priorityClassName: system-cluster-critical
    tolerations:
      - {key: CriticalAddonsOnly, operator: Exists}
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    providers:
      kubernetesIngress:
        publishedService: {enabled: true}
    service:
      spec: {ipFamilyPolicy: PreferDualStack}
