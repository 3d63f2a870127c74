# No webhook has been here, so the entry is the user's, and is outranked instead of edited.
settings: {agentURI: "http://169.254.170.23:8080/v1/credentials"}
facts: {eks: true}
spec:
  containers:
  - name: app
    env: [{name: AGENT_URI_VAR, value: "AGENT_URL"}]
rule: eks
want: |
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_URI_VAR=http://169.254.170.23:8080/v1/credentials
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
