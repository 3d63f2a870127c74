# The managed webhook's URL is replaced when the agent is on another port.
settings: {agentURI: "http://169.254.170.23:8080/v1/credentials"}
facts: {eks: true}
metadata: {labels: {eks.amazonaws.com/pod-identity: enabled}}
spec:
  containers:
  - name: app
    env: [{name: AGENT_URI_VAR, value: "AGENT_URL"}, {name: AGENT_FILE_VAR, value: AGENT_DIR/eks-pod-identity-token}]
rule: eks
want: |
  container app
    AGENT_URI_VAR=http://169.254.170.23:8080/v1/credentials
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
