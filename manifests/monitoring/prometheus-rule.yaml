# Written by manifests/render.sh from chart/templates/prometheus-rule.yaml.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  namespace: 'nodenet'
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
spec:
  # Prometheus rules. They expect job="nodenet" and a `node` label on every target.
  groups:
    - name: nodenet
      rules:
        # One alert for each cause, whatever it sets off and on however many nodes: a bad rollout pages once.
        - alert: NodenetCriticalFinding
          expr: count by (cluster, check) (nodenet_causes{severity="critical"} > 0)
          for: 1m
          labels: { severity: critical }
          annotations:
            summary: 'Networking is broken on {{ $value }} node(s): {{ $labels.check }}'
            description: >-
              Nodes:{{ range printf "topk(10, nodenet_causes{cluster=%q,check=%q,severity='critical'} > 0)"
              $labels.cluster $labels.check | query | sortByLabel "node" }} {{ .Labels.node }}{{ end }}.
              `nodenet cluster` gives the cause and the fix, and `nodenet explain {{ $labels.check }}` the background.
            # Every agent serves the pages of the checks.
            runbook_url: &page >-
              http://{{ with printf "nodenet_check_status{cluster=%q,check=%q,status=~'fail|error'} == 1"
              $labels.cluster $labels.check | query | sortByLabel "node" }}{{ first . | label "instance" }}{{ end
              }}/checks/{{ $labels.check }}

        - alert: NodenetWarningFinding
          expr: count by (cluster, check) (nodenet_causes{severity="warning"} > 0)
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: 'Networking is at risk on {{ $value }} node(s): {{ $labels.check }}'
            description: '`nodenet cluster` gives the nodes, the cause and the fix.'
            runbook_url: *page

        - alert: NodenetCheckErring
          expr: count by (cluster, check) (nodenet_check_status{status="error"} == 1)
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: 'nodenet cannot decide {{ $labels.check }} on {{ $value }} node(s)'
            description: A fault of this kind would go unseen. The reason is under `checks` in the agent's /findings.
            runbook_url: *page

        # A firewall that breaks a node often shuts Prometheus out too. kube-state-metrics still sees the condition.
        - alert: NodenetProblemOnUnreachableNode
          expr: >-
            max by (cluster, node) (kube_node_status_condition{condition="NodenetProblem",status="true"}) == 1
            and on (cluster, node) up{job="nodenet"} == 0
          for: 2m
          labels: { severity: critical }
          annotations:
            summary: 'Networking is broken on {{ $labels.node }}, and its agent cannot be scraped'
            description: '`kubectl describe node {{ $labels.node }}` gives the cause and the fix, under NodenetProblem.'

        # These two see a loss or a delay that is too slight, or too brief in each cycle, to become a finding.
        # Probes of peers and of single endpoints are left out, because those come and go in a healthy cluster.
        - alert: NodenetProbesFailing
          expr: >-
            count by (cluster, from, to) (
            avg_over_time(nodenet_probe_success_ratio{to=~"api-service|dns-service"}[10m]) < 0.9
            unless on (cluster, node) nodenet_causes)
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: 'Over a tenth of the probes from a {{ $labels.from }} to {{ $labels.to }} fail on {{ $value }} node(s)'
            description: No finding explains it. Find the nodes with `nodenet_probe_success_ratio < 1`.

        - alert: NodenetProbesSlow
          expr: >-
            count by (cluster, from, to) (
            quantile_over_time(0.5, nodenet_probe_duration_seconds{to=~"api-service|dns-service"}[10m]) > 0.25
            unless on (cluster, node) nodenet_causes)
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: 'Probes from a {{ $labels.from }} to {{ $labels.to }} take over 250 ms on {{ $value }} node(s)'
            description: No finding explains it. Find the nodes with `nodenet_probe_duration_seconds > 0.25`.

        - alert: NodenetReportStale
          expr: count by (cluster) (nodenet_report_stale == 1)
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: 'The agents on {{ $value }} node(s) have stopped finishing cycles'
            description: Their findings are out of date. Find them with `nodenet_report_stale == 1`, and read their logs.

        - alert: NodenetAgentDown
          expr: count by (cluster) (up{job="nodenet"} == 0)
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: 'The agents on {{ $value }} node(s) cannot be scraped'
            description: The node or its agent is down, or a firewall closes the port. `nodenet cluster` tells which nodes.

        - alert: NodenetAbsent
          expr: absent(up{job="nodenet"})
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: Prometheus finds no nodenet agent
            description: The DaemonSet has no pods, or no PodMonitor or scrape config selects them.
