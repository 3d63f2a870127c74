# Fargate has no agent, so web identity stays and no gate is added.
facts: {eks: true}
annotations: {eks.amazonaws.com/role-arn: "APP_ROLE"}
metadata: {labels: {eks.amazonaws.com/fargate-profile: p}, annotations: {podcreds.io/wait: 60s}}
spec:
  containers:
  - name: app
    env: [{name: AWS_ROLE_ARN, value: 'APP_ROLE'}, {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: 'IRSA_DIR/token'}]
rule: eks
want: |
  container app
    AWS_ROLE_ARN=APP_ROLE
    AWS_WEB_IDENTITY_TOKEN_FILE=IRSA_DIR/token
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
warnings:
- no agent runs on Fargate
