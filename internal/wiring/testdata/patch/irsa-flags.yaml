# Another prefix, mount path and audience, and a role given by name.
settings:
  annotationPrefix: example.com
  rolePrefix: "arn:aws-cn:iam::111122223333:role/"
  tokenExpiration: 3600
  irsaToken: {mountPath: /irsa, audience: other}
annotations: {example.com/role-arn: team/app, eks.amazonaws.com/role-arn: ignored}
spec: {containers: [{name: app}]}
rule: irsa
want: |
  container app
    AWS_ROLE_ARN=arn:aws-cn:iam::111122223333:role/team/app
    AWS_WEB_IDENTITY_TOKEN_FILE=/irsa/token
    mount aws-iam-token at /irsa
  volume aws-iam-token: token for other, 3600 s
