apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterassociations.podcreds.io
  labels:
    app.kubernetes.io/name: podcreds
spec:
  group: podcreds.io
  scope: Cluster
  names:
    kind: ClusterAssociation
    listKind: ClusterAssociationList
    plural: clusterassociations
    singular: clusterassociation
    categories: [podcreds]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Role, type: string, jsonPath: .spec.roleArn}
        - {name: Namespaces, type: string, jsonPath: .spec.namespaces}
        - {name: Service accounts, type: string, jsonPath: .spec.serviceAccounts}
        - {name: Covers, type: integer, jsonPath: .status.serviceAccounts}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            Gives an IAM role to the pods of every service account that its patterns match, unless that has
            an Association. ${namespace} and ${serviceAccount} are filled in. The role's trust policy decides
            whether they get it.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [namespaces, serviceAccounts, roleArn]
              x-kubernetes-validations:
                - rule: '!has(self.externalId) || has(self.targetRoleArn)'
                  fieldPath: .externalId
                  message: STS takes an external id only for a target role, so set targetRoleArn too
                - rule: >-
                    !has(self.targetRoleArn) || !has(self.duration) ||
                    !self.duration.matches('^([0-9]{1,5}[hms]){1,3}$') || duration(self.duration) <= duration('1h')
                  fieldPath: .duration
                  message: must be 1h or less with targetRoleArn, which is the limit of STS for a chained role
                - rule: >-
                    !has(self.targetRoleArn) || !self.roleArn.startsWith('arn:') || !self.targetRoleArn.startsWith('arn:') ||
                    self.roleArn.split(':', 3)[1] == self.targetRoleArn.split(':', 3)[1]
                  fieldPath: .targetRoleArn
                  message: must be in the same partition as roleArn
              properties:
                namespaces:
                  description: Names, in which * stands for any text. Only its own name matches kube-system, or a pod on the host network.
                  type: array
                  minItems: 1
                  maxItems: 64
                  items:
                    type: string
                    maxLength: 63
                    x-kubernetes-validations:
                      - rule: self.matches('^[a-z0-9*]([-a-z0-9*]*[a-z0-9*])?$')
                        message: must be a name of lower-case letters, digits and dashes, with * as the only wildcard, such as preview-*
                serviceAccounts:
                  description: Names, in which * stands for any text. Only its own name matches default, or a pod on the host network.
                  type: array
                  minItems: 1
                  maxItems: 64
                  items:
                    type: string
                    maxLength: 253
                    x-kubernetes-validations:
                      - rule: self.matches('^[a-z0-9*]([-.a-z0-9*]*[a-z0-9*])?$')
                        message: must be a name of lower-case letters, digits and dots or dashes, with * as the only wildcard, such as preview-*
                roleArn:
                  description: The role to assume with the pod's own token.
                  type: string
                  maxLength: 2048
                  x-kubernetes-validations:
                    - rule: &variables self.findAll(r'\$\{[^}]*\}?').all(v, v in ['${namespace}', '${serviceAccount}'])
                      message: &variablesMessage may use no variables but ${namespace} and ${serviceAccount}
                    - rule: &roleArn self.matches(r'^arn:aws(-[a-z]+)*:iam::([0-9]{12}|\$\{(namespace|serviceAccount)\}):role/([!-~]+/)?([\w+=,.@-]|\$\{\w+\}){1,64}$')
                      message: &roleArnMessage must be an IAM role's ARN with no white space, such as arn:aws:iam::111122223333:role/app
                targetRoleArn:
                  description: A second role to assume with the first, usually in another AWS account.
                  type: string
                  maxLength: 2048
                  x-kubernetes-validations:
                    - rule: *variables
                      message: *variablesMessage
                    - rule: *roleArn
                      message: *roleArnMessage
                externalId:
                  description: The external id that the target role's trust policy asks for.
                  type: string
                  maxLength: 1224
                  x-kubernetes-validations:
                    - rule: *variables
                      message: *variablesMessage
                    - rule: self.size() >= 2 && self.matches(r'^([\w+=,.@:/-]|\$\{\w+\})+$')
                      message: must be 2 to 1224 letters, digits and +=,.@:/_- characters
                sessionName:
                  description: A fixed role session name. The default is made from the pod's namespace and name.
                  type: string
                  maxLength: 128
                  x-kubernetes-validations:
                    - rule: *variables
                      message: *variablesMessage
                    - rule: self.matches(r'^([\w+=,.@-]|\$\{\w+\}){2,64}$|^\$\{\w+\}$')
                      message: must be 2 to 64 letters, digits and +=,.@_- characters
                duration:
                  description: How long credentials last, from 15m to 12h and within the role's maximum. The default is 1h.
                  type: string
                  maxLength: 18
                  x-kubernetes-validations:
                    - rule: >-
                        self.matches('^([0-9]{1,5}[hms]){1,3}$') &&
                        duration(self) >= duration('15m') && duration(self) <= duration('12h')
                      message: must be from 15m to 12h, with a lower-case unit, such as 1h, 90m or 3600s
                policy:
                  description: A session policy in JSON, which narrows what the pod's final role allows.
                  type: string
                  maxLength: 2048
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[\t\n\r\x20-\xFF]*$')
                      message: may hold only Latin-1 characters, as STS demands; look for curly quotes
                    - rule: self.findAll(r'\$\{[^}]*\}?').all(v, v in ['${namespace}', '${serviceAccount}', '${*}', '${?}', '${$}'] || v.contains(':'))
                      message: may use no variables but ${namespace} and ${serviceAccount}, and IAM's own such as ${aws:userid}
                    # CEL cannot parse JSON. These check what a regular expression can: the text is an
                    # object of JSON tokens with a Statement, commas and colons stand where they may,
                    # and brackets outside strings come in equal numbers. STS judges the rest.
                    - rule: >-
                        self.matches(r'^\s*\{(\s*[\[{]|\s*("([^"\\\n]|\\.)*"\s*:)|\s*("([^"\\\n]|\\.)*"|[-+.0-9eE]+|true|false)(\s*[\]}])*\s*,)*\s*("([^"\\\n]|\\.)*"|[-+.0-9eE]+|true|false)(\s*[\]}])*\s*\}\s*$') &&
                        self.matches(r'"Statement"\s*:\s*[\[{]')
                      message: must be a JSON policy document with a Statement; look for a missing or extra comma or quote
                    - rule: >-
                        [self.findAll(r'"([^"\\]|\\.)*"|[\[\]{}]')].all(tokens,
                        tokens.filter(t, t == '{').size() == tokens.filter(t, t == '}').size() &&
                        tokens.filter(t, t == '[').size() == tokens.filter(t, t == ']').size())
                      message: must be a JSON policy document; a bracket is missing or extra
            status:
              type: object
              properties:
                serviceAccounts:
                  description: How many service accounts get their role from it.
                  type: integer
                conditions:
                  type: array
                  maxItems: 8
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", "Unknown"]}
                      reason: {type: string, maxLength: 1024}
                      message: {type: string, maxLength: 32768}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
