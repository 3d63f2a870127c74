# The kubelet expands only what is defined further up.
settings: {region: us-west-2}
facts: {eks: true}
spec:
  containers:
  - name: refers
    env: [{name: A, value: a}, {name: QUEUE, value: 'sqs.$(AWS_REGION).amazonaws.com'}, {name: B, value: b}]
  - name: computed
    env: [{name: DIR, value: /t}, {name: AGENT_FILE_VAR, value: '$(DIR)/token'}, {name: AWS_REGION, value: eu-west-1}]
rule: eks
want: |
  container refers
    A=a
    AWS_DEFAULT_REGION=us-west-2
    AWS_REGION=us-west-2
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    QUEUE=sqs.$(AWS_REGION).amazonaws.com
    B=b
    mount eks-pod-identity-token at AGENT_DIR
  container computed
    DIR=/t
    AGENT_FILE_VAR=$(DIR)/token
    AWS_REGION=eu-west-1
    AGENT_URI_VAR=AGENT_URL
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
