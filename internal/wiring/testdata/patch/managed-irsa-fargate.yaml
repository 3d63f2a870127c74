# Fargate has no agent, so web identity stays and no gate is added.
facts: {eks: true}
annotations: {eks.amazonaws.com/role-arn: "APP_ROLE"}
metadata: {labels: {eks.amazonaws.com/fargate-profile: p}, annotations: {podcreds.io/wait: 60s}}
spec:
  containers:
  - name: app
    env: [{name: AWS_ROLE_ARN, value: 'APP_ROLE'}, {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: 'IRSA_DIR/token'}]
rule: irsa
want: |
  container app
    AWS_ROLE_ARN=APP_ROLE
    AWS_WEB_IDENTITY_TOKEN_FILE=IRSA_DIR/token
    mount aws-iam-token at IRSA_DIR
  volume aws-iam-token: token for sts.amazonaws.com, 86400 s
