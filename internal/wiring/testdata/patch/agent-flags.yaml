# The agent's token under other names.
settings:
  agentToken: {audience: sts.amazonaws.com, volume: creds, mountPath: /creds, file: jwt}
facts: {declared: true}
annotations: {eks.amazonaws.com/token-expiration: "99999999999"}
spec: {containers: [{name: app}]}
rule: declared
want: |
  container app
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=/creds/jwt
    mount creds at /creds
  volume creds: jwt for sts.amazonaws.com, 4294967296 s
