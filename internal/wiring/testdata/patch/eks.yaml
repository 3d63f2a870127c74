# What the managed webhook gives a Pod Identity container, in its order.
settings: {region: us-west-2, regionalSTS: true}
facts: {eks: true}
spec: {initContainers: [{name: init}], containers: [{name: app}]}
rule: eks
want: |
  container init
    AWS_STS_REGIONAL_ENDPOINTS=regional
    AWS_DEFAULT_REGION=us-west-2
    AWS_REGION=us-west-2
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  container app
    AWS_STS_REGIONAL_ENDPOINTS=regional
    AWS_DEFAULT_REGION=us-west-2
    AWS_REGION=us-west-2
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
