# With no container to wire there is no token and no gate.
facts: {eks: true}
metadata: {annotations: {eks.amazonaws.com/skip-containers: app, podcreds.io/wait: 60s}}
spec: {containers: [{name: app}]}
rule: eks
want: |
  container app
