# NO_PROXY gains the agent and loses nothing, wherever its value comes from.
facts: {eks: true}
spec:
  containers:
  - name: grows
    env: [{name: HTTP_PROXY, value: 'http://proxy'}, {name: NO_PROXY, value: '.svc,$(EXTRA)'}, {name: no_proxy, value: 'localhost'}]
  - name: absent
    env: [{name: HTTP_PROXY, value: 'http://proxy'}]
  - name: lower
    env: [{name: http_proxy, valueFrom: {secretKeyRef: {name: s, key: k}}}, {name: no_proxy, value: '.svc'}]
  - name: hidden
    env: [{name: HTTP_PROXY, value: 'http://proxy'}, {name: NO_PROXY, valueFrom: {secretKeyRef: {name: s, key: k}}}]
  - name: inherited
    env: [{name: HTTP_PROXY, value: 'http://proxy'}]
    envFrom: [{configMapRef: {name: env}}]
  - name: star
    env: [{name: HTTP_PROXY, value: 'http://proxy'}, {name: NO_PROXY, value: '*'}]
  - name: https
    env: [{name: HTTPS_PROXY, value: 'http://proxy'}]
rule: eks
want: |
  container grows
    HTTP_PROXY=http://proxy
    NO_PROXY=.svc,$(EXTRA)
    NO_PROXY=$(NO_PROXY),169.254.170.23
    no_proxy=localhost
    no_proxy=$(no_proxy),169.254.170.23
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  container absent
    HTTP_PROXY=http://proxy
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    NO_PROXY=169.254.170.23
    no_proxy=169.254.170.23
    mount eks-pod-identity-token at AGENT_DIR
  container lower
    http_proxy=<valueFrom>
    no_proxy=.svc
    no_proxy=$(no_proxy),169.254.170.23
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  container hidden
    HTTP_PROXY=http://proxy
    NO_PROXY=<valueFrom>
    NO_PROXY=$(NO_PROXY),169.254.170.23
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  container inherited
    HTTP_PROXY=http://proxy
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    NO_PROXY=$(NO_PROXY),$(no_proxy),169.254.170.23
    no_proxy=$(NO_PROXY),169.254.170.23
    mount eks-pod-identity-token at AGENT_DIR
  container star
    HTTP_PROXY=http://proxy
    NO_PROXY=*
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  container https
    HTTPS_PROXY=http://proxy
    AGENT_URI_VAR=AGENT_URL
    AGENT_FILE_VAR=AGENT_DIR/eks-pod-identity-token
    mount eks-pod-identity-token at AGENT_DIR
  volume eks-pod-identity-token: eks-pod-identity-token for pods.eks.amazonaws.com, 86400 s
