groups:
  - name: podcreds-agent
    rules:
      - alert: PodcredsAgentNotServing
        expr: |
          max by (node) (podcreds_agent_ready) == 0
          or max by (node) (up{job="podcreds-agent"}) == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The agent on {{ $labels.node }} is not serving. `podcreds status` gives the reason.
      - alert: PodcredsRequestsFailing
        expr: |
          sum by (outcome) (rate(podcreds_agent_requests_total{outcome=~"NodeCredentials|NodeRoleDenied|Throttled|UpstreamUnavailable"}[5m])) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Pods get no credentials because of {{ $labels.outcome }}.
      - alert: PodcredsPodsRefused
        expr: |
          sum by (outcome) (rate(podcreds_agent_requests_total{outcome=~"NoAssociation|TrustRefused"}[5m])) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Pods keep being refused with {{ $labels.outcome }}. Their Events name the fix.
      - alert: PodcredsAgentCannotReadAssociations
        expr: |
          max by (node) (podcreds_watch_stale_seconds{job="podcreds-agent", resource=~".*associations"}) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.node }} cannot read associations, so it goes on serving roles that may have been changed or deleted.
  - name: podcreds-webhook
    rules:
      - alert: PodcredsWebhookDown
        expr: absent(up{job="podcreds-webhook"} == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No webhook replica is up, so new pods are refused or may start unwired.
      - alert: PodcredsNoLeader
        expr: max(podcreds_webhook_leader) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No webhook replica leads, so the mirror, repair and taint removal have stopped.
      - alert: PodcredsMirrorPermissionMissing
        expr: max(podcreds_mirror_permission_missing) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The webhook may not list or describe EKS associations.
      - alert: PodcredsMirrorStale
        expr: |
          max(podcreds_mirror_age_seconds and podcreds_webhook_leader == 1) > 300
          unless max(podcreds_mirror_permission_missing) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The mirror has not completed a listing of EKS associations for over 5 minutes.
      - alert: PodcredsUnwiredPods
        expr: max(podcreds_unwired_pods) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pods with an association are not wired. `podcreds status` lists them.
      - alert: PodcredsPodsMissed
        expr: |
          sum(increase(podcreds_repairs_total{result="evicted"}[15m])) > 0
          or sum(increase(podcreds_webhook_lookups_total{outcome=~"timeout|denied|error"}[15m])) > 0
        labels:
          severity: info
        annotations:
          summary: Pods were admitted with no answer about their association, or were evicted because they had been missed.
      - alert: PodcredsPodsWithoutAgent
        expr: max(podcreds_stranded_pods) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Wired pods run on nodes where no agent is Ready. `podcreds status` lists them.
      - alert: PodcredsCertificateExpiring
        expr: min(podcreds_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The webhook's certificate expires within 7 days and has not been renewed.
      - alert: PodcredsCertificateProblem
        expr: max by (problem) (podcreds_certificate_problem) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The webhook reports {{ $labels.problem }}. Its log says what to do.
  - name: podcreds-watches
    rules:
      - alert: PodcredsWatchStale
        expr: |
          max by (job, resource) (
            podcreds_watch_stale_seconds unless podcreds_watch_stale_seconds{job="podcreds-agent", resource=~".*associations"}
          ) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has been unable to watch {{ $labels.resource }} for over 5 minutes."
