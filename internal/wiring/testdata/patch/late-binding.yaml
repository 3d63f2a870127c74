# A late-bound pod must not settle on the node role.
metadata: {labels: {podcreds.io/late-binding: "true"}}
spec: {containers: [{name: app}]}
rule: late-binding
want: |
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    AWS_EC2_METADATA_DISABLED=true
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
