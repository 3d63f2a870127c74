rule_files: [../../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy install, with a rollout and a back-fill, raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="podcreds-agent", node="a", pod="old"}', values: 1x60}
      - {series: 'up{job="podcreds-agent", node="a", pod="new"}', values: 0x60}
      - {series: 'podcreds_agent_ready{node="a"}', values: 0x2 1x57}
      - {series: 'podcreds_agent_requests_total{outcome="Served"}', values: 0+10x60}
      - {series: 'podcreds_agent_requests_total{outcome="NoAssociation"}', values: 0x40 3x19}
      - {series: 'up{job="podcreds-webhook", pod="leader"}', values: 1x60}
      - {series: 'up{job="podcreds-webhook", pod="follower"}', values: 0x60}
      - {series: 'podcreds_webhook_leader{pod="leader"}', values: 1x60}
      - {series: 'podcreds_webhook_leader{pod="follower"}', values: 0x60}
      - {series: 'podcreds_mirror_age_seconds{pod="leader"}', values: 4x60}
      - {series: 'podcreds_mirror_age_seconds{pod="follower"}', values: 0+60x60}
      - {series: podcreds_mirror_permission_missing, values: 1x2 0x57}
      - {series: podcreds_unwired_pods, values: 0x60}
      - {series: podcreds_stranded_pods, values: 0x30 40x3 0x26}
      - {series: 'podcreds_repairs_total{result="evicted"}', values: 7x60}
      - {series: 'podcreds_webhook_lookups_total{outcome="absent"}', values: 0+10x60}
      - {series: 'podcreds_watch_stale_seconds{job="podcreds-agent", node="a", resource="associations"}', values: 0x20 60+60x3 0x35}
      - {series: 'podcreds_certificate_problem{problem="SecretMissing"}', values: 0x60}
      - {series: 'podcreds_certificate_expiry_timestamp_seconds{pod="leader"}', values: 10000000x60}
      - {series: 'podcreds_certificate_expiry_timestamp_seconds{pod="follower"}', values: 0x60}
      - {series: 'podcreds_watch_stale_seconds{job="podcreds-agent", resource="pods"}', values: 0x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="podcreds-agent", node="down"}', values: 0x60}
      - {series: 'up{job="podcreds-agent", node="standby"}', values: 1x60}
      - {series: 'podcreds_agent_ready{node="standby"}', values: 0x60}
      - {series: 'podcreds_agent_requests_total{outcome="Throttled"}', values: 0+1x60}
      - {series: 'podcreds_agent_requests_total{outcome="TrustRefused"}', values: 0+1x60}
      - {series: 'up{job="podcreds-webhook"}', values: 0x60}
      - {series: podcreds_webhook_leader, values: 0x60}
      - {series: podcreds_unwired_pods, values: 2x60}
      - {series: podcreds_stranded_pods, values: 3x60}
      - {series: 'podcreds_webhook_lookups_total{outcome="timeout"}', values: 0x55 1x4}
      - {series: podcreds_certificate_expiry_timestamp_seconds, values: 500000x60}
      - {series: 'podcreds_certificate_problem{problem="SecretMissing"}', values: 1x60}
      - {series: 'podcreds_watch_stale_seconds{job="podcreds-agent", resource="pods"}', values: 0+60x60}
    promql_expr_test:
      - expr: sum by (alertname, node, outcome) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="PodcredsAgentNotServing", node="down"}', value: 1}
          - {labels: '{alertname="PodcredsAgentNotServing", node="standby"}', value: 1}
          - {labels: '{alertname="PodcredsRequestsFailing", outcome="Throttled"}', value: 1}
          - {labels: '{alertname="PodcredsPodsRefused", outcome="TrustRefused"}', value: 1}
          - {labels: '{alertname="PodcredsWebhookDown"}', value: 1}
          - {labels: '{alertname="PodcredsNoLeader"}', value: 1}
          - {labels: '{alertname="PodcredsUnwiredPods"}', value: 1}
          - {labels: '{alertname="PodcredsPodsWithoutAgent"}', value: 1}
          - {labels: '{alertname="PodcredsPodsMissed"}', value: 1}
          - {labels: '{alertname="PodcredsCertificateExpiring"}', value: 1}
          - {labels: '{alertname="PodcredsCertificateProblem"}', value: 1}
          - {labels: '{alertname="PodcredsWatchStale"}', value: 1}

  - name: a missing permission is not also reported as a stale mirror
    interval: 1m
    input_series:
      - {series: 'up{job="podcreds-webhook"}', values: 1x60}
      - {series: podcreds_webhook_leader, values: 1x60}
      - {series: podcreds_mirror_age_seconds, values: 0+60x60}
      - {series: podcreds_mirror_permission_missing, values: 1x30 0x29}
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{alertname="PodcredsMirrorPermissionMissing"}', value: 1}]
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: '{alertname="PodcredsMirrorStale"}', value: 1}]

  - name: an agent that cannot read associations raises one alert, and a repair another
    interval: 1m
    input_series:
      - {series: 'up{job="podcreds-webhook"}', values: 1x60}
      - {series: 'podcreds_watch_stale_seconds{job="podcreds-agent", node="a", resource="mirroredassociations"}', values: 0+60x60}
      - {series: 'podcreds_repairs_total{result="evicted"}', values: 0x55 1x4}
    promql_expr_test:
      - expr: sum by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="PodcredsAgentCannotReadAssociations", node="a"}', value: 1}
          - {labels: '{alertname="PodcredsPodsMissed"}', value: 1}
