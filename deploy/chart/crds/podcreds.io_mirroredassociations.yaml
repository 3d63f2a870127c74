apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: mirroredassociations.podcreds.io
  labels:
    app.kubernetes.io/name: podcreds
spec:
  group: podcreds.io
  scope: Cluster
  names:
    kind: MirroredAssociation
    listKind: MirroredAssociationList
    plural: mirroredassociations
    singular: mirroredassociation
    categories: [podcreds]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Namespace, type: string, jsonPath: .spec.namespace}
        - {name: Account, type: string, jsonPath: .spec.serviceAccount}
        - {name: Origin, type: string, jsonPath: .spec.origin}
        - {name: Role, type: string, jsonPath: .spec.roleArn}
        - {name: Target role, type: string, jsonPath: .spec.targetRoleArn, priority: 1}
        - {name: Id, type: string, jsonPath: .spec.associationId, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            A copy of an EKS Pod Identity association, or of an ACK or Crossplane object that
            will become one. podcreds writes these. They grant nothing, since EKS Auth decides.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [namespace, serviceAccount, origin]
              properties:
                namespace:
                  description: The service account's namespace.
                  type: string
                  maxLength: 63
                serviceAccount:
                  description: The service account's name.
                  type: string
                  maxLength: 253
                origin:
                  description: EKS once EKS lists the association, and Expected before.
                  type: string
                  enum: [EKS, Expected]
                associationId:
                  description: The association's id in EKS.
                  type: string
                  maxLength: 128
                roleArn:
                  description: The role. It is missing until the association has been described.
                  type: string
                  maxLength: 2048
                targetRoleArn:
                  description: The role that EKS assumes with the first.
                  type: string
                  maxLength: 2048
                createdAt:
                  description: When the association was created in EKS.
                  type: string
                  format: date-time
                modifiedAt:
                  description: When the association was last changed in EKS.
                  type: string
                  format: date-time
                source:
                  description: The ACK or Crossplane object behind an Expected association.
                  type: string
                  maxLength: 1024
                expiresAt:
                  description: When an Expected association stops counting.
                  type: string
                  format: date-time
