# Either of the user's region variables keeps both of ours out.
settings: {region: us-west-2}
facts: {eks: true}
spec:
  containers:
  - name: app
    env: [{name: AWS_DEFAULT_REGION, value: 'eu-north-1'}]
rule: eks
want: |
  container app
    AWS_DEFAULT_REGION=eu-north-1
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
