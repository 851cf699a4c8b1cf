# promtool test rules test/manifests/alerts.yaml
rule_files: [../../manifests/chart/files/alerts.yaml]
tests:
  - name: one cause on two nodes is one alert, which resolves
    interval: 1m
    input_series:
      - { series: 'nodenet_causes{node="b",check="firewall.blocked-flow",severity="critical"}', values: 0 2 2 2 0 }
      - { series: 'nodenet_causes{node="c",check="firewall.blocked-flow",severity="critical"}', values: 0 1 1 1 0 }
      - { series: 'nodenet_causes{node="a",check="firewall.blocked-flow",severity="critical"}', values: 0x4 }
      - { series: 'nodenet_findings{node="b",check="dns.lookup",severity="critical"}', values: 1x4 }
      - series: nodenet_check_status{node="b",instance="192.0.2.2:20260",check="firewall.blocked-flow",status="fail"}
        values: 0 1 1 1 0
    alert_rule_test:
      - { alertname: NodenetCriticalFinding, eval_time: 1m }
      - alertname: NodenetCriticalFinding
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, check: firewall.blocked-flow }
            exp_annotations:
              summary: 'Networking is broken on 2 node(s): firewall.blocked-flow'
              description: >-
                Nodes: b c. `nodenet cluster` gives the cause and the fix, and
                `nodenet explain firewall.blocked-flow` the background.
              runbook_url: http://192.0.2.2:20260/checks/firewall.blocked-flow
      - { alertname: NodenetCriticalFinding, eval_time: 4m }

  - name: a warning and an erring check must last, and clusters are told apart
    interval: 1m
    input_series:
      - { series: 'nodenet_causes{cluster="east",node="a",check="dns.lookup",severity="warning"}', values: 1x20 }
      - series: nodenet_check_status{cluster="east",node="a",instance="192.0.2.1:20260",check="dns.lookup",status="fail"}
        values: 1x20
      - series: nodenet_check_status{cluster="west",node="a",instance="192.0.2.9:20260",check="dns.lookup",status="error"}
        values: 1x20
    alert_rule_test:
      - { alertname: NodenetWarningFinding, eval_time: 14m }
      - { alertname: NodenetCheckErring, eval_time: 14m }
      - alertname: NodenetWarningFinding
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: east, check: dns.lookup }
            exp_annotations:
              summary: 'Networking is at risk on 1 node(s): dns.lookup'
              description: '`nodenet cluster` gives the nodes, the cause and the fix.'
              runbook_url: http://192.0.2.1:20260/checks/dns.lookup
      - alertname: NodenetCheckErring
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: west, check: dns.lookup }
            exp_annotations:
              summary: nodenet cannot decide dns.lookup on 1 node(s)
              description: A fault of this kind would go unseen. The reason is under `checks` in the agent's /findings.
              runbook_url: http://192.0.2.9:20260/checks/dns.lookup

  - name: a is shut off with a problem, b is down without one, and c can be scraped but is stale
    interval: 1m
    input_series:
      - { series: 'up{job="nodenet",node="a"}', values: 0x12 }
      - { series: 'up{job="nodenet",node="b"}', values: 0x12 }
      - { series: 'up{job="nodenet",node="c"}', values: 1x12 }
      - { series: 'up{job="kubelet",node="c"}', values: 0x12 }
      - { series: 'nodenet_report_stale{node="c"}', values: 0 1x11 }
      - { series: 'kube_node_status_condition{node="a",condition="NodenetProblem",status="true"}', values: 1x12 }
      - { series: 'kube_node_status_condition{node="b",condition="NodenetProblem",status="true"}', values: 0x12 }
      - { series: 'kube_node_status_condition{node="c",condition="NodenetProblem",status="true"}', values: 1x12 }
    alert_rule_test:
      - { alertname: NodenetProblemOnUnreachableNode, eval_time: 1m }
      - alertname: NodenetProblemOnUnreachableNode
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, node: a }
            exp_annotations:
              summary: Networking is broken on a, and its agent cannot be scraped
              description: '`kubectl describe node a` gives the cause and the fix, under NodenetProblem.'
      - { alertname: NodenetReportStale, eval_time: 5m }
      - alertname: NodenetReportStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The agents on 1 node(s) have stopped finishing cycles
              description: Their findings are out of date. Find them with `nodenet_report_stale == 1`, and read their logs.
      - { alertname: NodenetAgentDown, eval_time: 9m }
      - alertname: NodenetAgentDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The agents on 2 node(s) cannot be scraped
              description: The node or its agent is down, or a firewall closes the port. `nodenet cluster` tells which nodes.
      - { alertname: NodenetAbsent, eval_time: 12m }

  - name: lasting loss and delay alert, but not one bad cycle, a dead peer, or what a finding explains
    interval: 1m
    input_series:
      - { series: 'nodenet_probe_success_ratio{node="a",from="pod",to="dns-service"}', values: 0.8x20 }
      - { series: 'nodenet_probe_duration_seconds{node="a",from="pod",to="dns-service"}', values: 0.3x20 }
      - { series: 'nodenet_probe_success_ratio{node="a",from="pod",to="peer-pods"}', values: 0.5x20 }
      - { series: 'nodenet_probe_success_ratio{node="b",from="pod",to="dns-service"}', values: 0 1x20 }
      - { series: 'nodenet_probe_duration_seconds{node="b",from="pod",to="dns-service"}', values: 2 0.01x20 }
      - { series: 'nodenet_probe_success_ratio{node="c",from="pod",to="dns-service"}', values: 0x20 }
      - { series: 'nodenet_probe_duration_seconds{node="c",from="pod",to="dns-service"}', values: 1x20 }
      - { series: 'nodenet_causes{node="c",check="dns.lookup",severity="critical"}', values: 1x20 }
    alert_rule_test:
      - { alertname: NodenetProbesFailing, eval_time: 14m }
      - { alertname: NodenetProbesSlow, eval_time: 14m }
      - alertname: NodenetProbesFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, from: pod, to: dns-service }
            exp_annotations:
              summary: Over a tenth of the probes from a pod to dns-service fail on 1 node(s)
              description: No finding explains it. Find the nodes with `nodenet_probe_success_ratio < 1`.
      - alertname: NodenetProbesSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, from: pod, to: dns-service }
            exp_annotations:
              summary: Probes from a pod to dns-service take over 250 ms on 1 node(s)
              description: No finding explains it. Find the nodes with `nodenet_probe_duration_seconds > 0.25`.

  - name: no agent at all
    interval: 1m
    input_series:
      - { series: 'up{job="kubelet",node="a"}', values: 1x12 }
    alert_rule_test:
      - alertname: NodenetAbsent
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: nodenet }
            exp_annotations:
              summary: Prometheus finds no nodenet agent
              description: The DaemonSet has no pods, or no PodMonitor or scrape config selects them.
