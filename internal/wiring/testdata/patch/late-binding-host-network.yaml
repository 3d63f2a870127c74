# Programs on the host network often need instance metadata for more than credentials.
metadata: {labels: {podcreds.io/late-binding: "true"}}
spec:
  hostNetwork: true
  containers:
  - name: app
rule: late-binding
want: |
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
