# A placeholder is no role, so it neither outranks the association nor stays in the pod.
facts: {declared: true}
annotations: {eks.amazonaws.com/role-arn: "null"}
spec:
  containers:
  - name: app
    env: [{name: AWS_ROLE_ARN, value: "null"}, {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: IRSA_DIR/token}]
rule: declared
want: |
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
warnings: [it holds a placeholder]
