# Java accepts the IPv6 address only with the endpoint mode. A container that already has the IPv4
# URL keeps it, and needs no mode.
settings: {agentURI: "http://[fd00:ec2::23]/v1/credentials"}
facts: {eks: true}
spec:
  containers:
  - name: app
    env: [{name: HTTP_PROXY, value: 'http://proxy'}, {name: NO_PROXY, value: '.svc'}]
  - name: ipv4
    env: [{name: AGENT_URI_VAR, value: 'AGENT_URL'}]
rule: eks
want: |
  container app
    HTTP_PROXY=http://proxy
    NO_PROXY=.svc
    NO_PROXY=$(NO_PROXY),fd00:ec2::23
    AGENT_URI_VAR=http://[fd00:ec2::23]/v1/credentials
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE=IPv6
    mount eks-pod-identity-token at AGENT_DIR
  container ipv4
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
