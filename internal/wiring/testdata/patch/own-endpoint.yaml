# A container with another credential service must not send it the pod's token.
facts: {eks: true}
spec:
  containers:
  - name: app
    env: [{name: AGENT_URI_VAR, value: 'https://own.example/'}]
  - name: local
    env: [{name: AGENT_URI_VAR, value: 'http://localhost:9911/'}, {name: AWS_CONTAINER_AUTHORIZATION_TOKEN, value: 'own'}]
rule: eks
want: |
  container app
    AGENT_URI_VAR=https://own.example/
  container local
    AGENT_URI_VAR=http://localhost:9911/
    AWS_CONTAINER_AUTHORIZATION_TOKEN=own
