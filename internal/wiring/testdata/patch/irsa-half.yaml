# A container with only its own role gets the token. One with an empty variable has opted out.
annotations: {eks.amazonaws.com/role-arn: "APP_ROLE"}
spec:
  containers:
  - name: app
    env: [{name: AWS_ROLE_ARN, value: 'own'}]
  - name: out
    env: [{name: AWS_ROLE_ARN, value: ''}]
rule: irsa
want: |
  container app
    AWS_ROLE_ARN=own
    AWS_WEB_IDENTITY_TOKEN_FILE=IRSA_DIR/token
    mount aws-iam-token at IRSA_DIR
  container out
    AWS_ROLE_ARN=
  volume aws-iam-token: token for sts.amazonaws.com, 86400 s
