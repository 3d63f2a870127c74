# Windows programs need a Windows path. The mount keeps its Unix one.
annotations: {eks.amazonaws.com/role-arn: "APP_ROLE"}
spec:
  nodeSelector: {beta.kubernetes.io/os: windows}
  containers:
  - name: app
rule: irsa
want: |
  container app
    AWS_ROLE_ARN=APP_ROLE
    AWS_WEB_IDENTITY_TOKEN_FILE=C:\var\run\secrets\eks.amazonaws.com\serviceaccount\token
    mount aws-iam-token at IRSA_DIR
  volume aws-iam-token: token for sts.amazonaws.com, 86400 s
