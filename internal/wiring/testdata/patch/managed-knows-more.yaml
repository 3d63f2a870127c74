# EKS cannot be asked, and the managed webhook found an association. IRSA would change the pod's
# role.
facts: {eksUnknown: true}
annotations: {eks.amazonaws.com/role-arn: "APP_ROLE"}
metadata: {labels: {eks.amazonaws.com/pod-identity: enabled}}
spec:
  containers:
  - name: app
    env: [{name: AGENT_URI_VAR, value: 'AGENT_URL'}, {name: AGENT_FILE_VAR, value: 'AGENT_DIR/eks-pod-identity-token'}]
rule: eks
want: |
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
