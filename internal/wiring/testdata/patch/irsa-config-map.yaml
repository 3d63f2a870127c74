# A ConfigMap entry brings all its own settings.
facts: {mapped: {RoleARN: "APP_ROLE", Audience: amazonaws.com, UseRegionalSTS: true, TokenExpiration: 900}}
annotations: {eks.amazonaws.com/audience: unused}
spec: {containers: [{name: app}]}
rule: irsa
want: |
  container app
    AWS_STS_REGIONAL_ENDPOINTS=regional
    AWS_ROLE_ARN=APP_ROLE
    AWS_WEB_IDENTITY_TOKEN_FILE=IRSA_DIR/token
    mount aws-iam-token at IRSA_DIR
  volume aws-iam-token: token for amazonaws.com, 900 s
