# Spaces, quotes and line ends do not hide a name.
facts: {eks: true}
metadata: {annotations: {eks.amazonaws.com/skip-containers: " init, \"Late\"\r\n"}}
spec: {initContainers: [{name: init}], containers: [{name: app}, {name: late}]}
rule: eks
want: |
  container init
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  container late
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
