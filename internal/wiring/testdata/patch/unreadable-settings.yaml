# What cannot be read is ignored by name, and the pod is still wired.
facts: {eks: true}
annotations: {eks.amazonaws.com/token-expiration: 1h}
metadata: {labels: {podcreds.io/late-binding: maybe}, annotations: {podcreds.io/wait: a while}}
spec: {containers: [{name: app}]}
rule: eks
want: |
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
warnings:
- label podcreds.io/late-binding is ignored
- podcreds.io/wait is ignored
- token-expiration is ignored
