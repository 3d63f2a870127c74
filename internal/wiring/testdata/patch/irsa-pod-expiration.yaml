# The pod's lifetime outranks the account's, and is raised to the least that is allowed.
settings: {regionalSTS: true}
annotations: {eks.amazonaws.com/role-arn: "APP_ROLE", eks.amazonaws.com/token-expiration: "7200", eks.amazonaws.com/sts-regional-endpoints: "false"}
metadata: {annotations: {eks.amazonaws.com/token-expiration: "5"}}
spec: {containers: [{name: app}]}
rule: irsa
want: |
  container app
    AWS_ROLE_ARN=APP_ROLE
    AWS_WEB_IDENTITY_TOKEN_FILE=IRSA_DIR/token
    mount aws-iam-token at IRSA_DIR
  volume aws-iam-token: token for sts.amazonaws.com, 600 s
