# The gate comes first, and the other init containers are wired too.
settings: {agentImage: podcreds}
facts: {eks: true}
annotations: {podcreds.io/wait: 60s}
spec: {initContainers: [{name: init}], containers: [{name: app}]}
rule: eks
want: |
  container podcreds-wait
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    ADDED_WITH_IMAGE=podcreds
    mount eks-pod-identity-token at AGENT_DIR
  container init
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
